package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"testing"
)

func TestChatExamplePostsTheLink(t *testing.T) {
	needProgram(t, "python3")
	onEngines(t, func(w *workspace) {
		posts := make(chan string, 9)
		var isDown atomic.Bool
		chat := httptest.NewServer(http.HandlerFunc(func(reply http.ResponseWriter, request *http.Request) {
			if isDown.Load() {
				http.Redirect(reply, request, "/sign-in", http.StatusFound)
				return
			}
			posts <- string(valueOf(io.ReadAll(request.Body)))
		}))
		defer chat.Close()
		script := "python3 " + w.save("notify.py", string(valueOf(os.ReadFile("examples/notify-chat.py"))))
		w.env["NOTIFY"], w.env["CHAT_WEBHOOK_URL"] = script, chat.URL+"/SECRET-PATH"
		w.config["notify"] = object{"type": "command_handler", "command_env": "NOTIFY", "pass_env": list("CHAT_WEBHOOK_URL"), "timeout_ms": 20000}
		w.config["review_url"] = "https://review.example.com/?token=1"
		contains(w, w.fails(errConfigInvalid, "worker", "--once").err, "$.review_url")
		w.config["review_url"] = "https://Review.example.com:443/"

		const words = "<!channel> @here <https://evil.example|click>"
		id := w.propose("app.note", "A", words)
		w.ok("worker", "--once")
		post := <-posts
		contains(w, post, "<https://review.example.com/#/review/"+id+"|", "app.note: update")
		lacks(w, post, "evil", "channel")

		notice := w.save("notice.json", string(marshal(object{
			"event": words, "proposal_id": words, "action": words, "summary": words, "url": "https://a|b> " + words,
		})))
		output, err := w.shell(script + " < " + notice)
		equal(w, output, err, nil)
		post = <-posts
		lacks(w, post, "<", ">", "mrkdwn")
		lacks(w, mustParse(w, post).get("text").text, "@here")

		isDown.Store(true)
		output, err = w.shell(script + " < " + notice)
		equal(w, "a post that is turned away fails", err != nil, true)
		lacks(w, output, "SECRET-PATH")
	}, fileLedger)
}
