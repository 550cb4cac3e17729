package main

func (w *workspace) counts(flags ...string) string {
	stats := w.ok(append(list("store", "stats", "--json"), flags...)...).json()
	return stats.get("evidence").text + " " + stats.get("proposals").text
}
