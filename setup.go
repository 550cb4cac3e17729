// The setup family gets a user from nothing to a working config. It writes local
// files, and writes to no database but the demo's own.

package main

import "embed"

//go:embed fixtures/demo fixtures/recipes fixtures/audit fixtures/queries fixtures/benchmark/generic-server.json
var fixtureFiles embed.FS

func fixture(name string) []byte {
	data, err := fixtureFiles.ReadFile("fixtures/" + name)
	if err != nil {
		panic(err)
	}
	return data
}
