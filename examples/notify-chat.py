"""A `notify` command that posts to a Slack incoming webhook.

    "notify": {"type": "command_handler", "command_env": "NOTIFY", "pass_env": ["CHAT_WEBHOOK_URL"]},
    "review_url": "https://review.example.com"
    export NOTIFY="python3 examples/notify-chat.py" CHAT_WEBHOOK_URL=https://hooks.slack.com/services/...

A notification holds no word of a model's. All the same, whatever it says goes into a plain_text block, where
nothing is a mention, a link or markup. Put any text that you add there too.
"""

import json
import os
import re
import sys
import urllib.request

HEADLINES = {"needs_review": "A proposal needs review", "outcome_unknown": "The outcome of a write is unknown"}
# None of these characters can end a link, or start another.
PLAIN_LINK = re.compile(r"https?://[A-Za-z0-9.:-]+/#/review/wrp_[0-9a-f]+")
LONGEST_TEXT = 500  # a section takes 3,000 characters, and an escape is up to five


def plain(text):
    escaped = text[:LONGEST_TEXT].replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return {"type": "section", "text": {"type": "plain_text", "text": escaped, "emoji": False}}


def message(notice):
    headline = HEADLINES.get(notice["event"], "News of a proposal")
    blocks = [plain(f"{headline}: {notice['proposal_id']}"), plain(f"{notice['action']}: {notice['summary']}")]
    if PLAIN_LINK.fullmatch(notice.get("url", "")):
        link = {"type": "mrkdwn", "text": f"<{notice['url']}|Open it in Countersign>", "verbatim": True}
        blocks.append({"type": "section", "text": link})
    # The text beside the blocks is markup, so it has only our own words.
    return {"text": headline, "blocks": blocks, "unfurl_links": False, "unfurl_media": False}


class NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect would drop the message, and could then pass for a success."""

    def redirect_request(self, *_):
        return None


def main():
    body = json.dumps(message(json.load(sys.stdin.buffer))).encode()
    try:
        request = urllib.request.Request(os.environ["CHAT_WEBHOOK_URL"], body, {"Content-Type": "application/json"})
        urllib.request.build_opener(NoRedirects).open(request, timeout=4).close()
    except Exception as error:  # whose message may hold the URL, which is a secret
        sys.exit(f"not posted: {type(error).__name__}")  # so the worker tries again


main()
