//go:build !minimal

package main

import (
	"fmt"
	"os"
	"testing"
)

func TestATasksLifeInABrowser(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.config["storage"] = object{"sqlite_path": "own.db"}
		w.env["SYMPHIFO_AGENT_COMMAND"] = "test -e " + shellWord(w.path("mended")) +
			` || { printf '\033[31mout of paper\033[0m\n'; exit 1; }`
		app := w.ui("--tour")
		app.browse("tasks/lifecycle", browserSteps{"queue 200": func(string) string {
			for number := range 200 {
				app.api(201, "issues", object{"title": fmt.Sprint("Chore ", number+1)})
			}
			return ""
		}})
		equal(w, "tasks", len(app.api(200, "issues", nil).get("issues").items), 201)
		_, err := os.Stat(w.path(defaultStorePath))
		equal(w, "no other ledger was made", os.IsNotExist(err), true)
	}, fileLedger)
}

func TestBoardPagesAndSearchesAndHoldsToTheStateThatWasSeen(t *testing.T) {
	onEngines(t, func(w *workspace) {
		app := w.ui()
		for number := range boardPage + 2 {
			app.api(201, "issues", object{"title": fmt.Sprint("Übung ", number, choose(number%2 == 0, " even", ""))})
		}
		for query, want := range map[string]string{
			"":                           "22 0 20 LOCAL-1",
			"Todo=1":                     "22 1 2 LOCAL-21",
			"Todo=9":                     "22 1 2 LOCAL-21",
			"Todo=-1&search=EVEN+übung":  "11 0 11 LOCAL-1",
			"Todo=1&search=%C3%BC":       "22 1 2 LOCAL-21",
			"search=local-22+%C3%9CBUNG": "1 0 1 LOCAL-22",
		} {
			todo := app.api(200, "board?"+query, nil).get("columns").items[0]
			tasks := todo.get("issues").items
			got := fmt.Sprint(todo.get("count").count(), todo.get("page").count(), len(tasks), " ", tasks[0].get("id").text)
			equal(w, query, got, want)
		}
		app.api(200, "issue/LOCAL-1/state", object{"state": taskDone})
		app.refuses(errTaskState, "issue/LOCAL-1/retry", object{"seenState": taskBlocked})
		app.api(200, "issue/LOCAL-1/retry", object{"seenState": taskDone})
	}, "sqlite")
}
