package main

import "testing"

func TestTheBoundaryCheckLooksForTheWriteVariableAsAWord(t *testing.T) {
	onBanks(t, func(b *bank) {
		b.config["sources"].(object)["app"].(object)["write_url_env"] = "DB"
		b.tools["close"]["description"] = "Closes a wallet, as MongoDB would."
		equal(b, "part of a word", allPassed(checkBoundary(b.today())), true)
		b.tools["close"]["description"] = "Closes a wallet through\nDB."
		equal(b, "a word", allPassed(checkBoundary(b.today())), false)
	}, fileLedger)
}
