package main

// parentReference is one hop from a table to its parent: Column holds the Key of a row of Table.
type parentReference struct {
	Column nameList `json:"column"`
	Schema string   `json:"schema,omitzero"` // the target's, unless it is given
	Table  string   `json:"table"`
	Key    nameList `json:"key"`
}

// tenantPath leads from a table that has no tenant column to the one that has.
type tenantPath []parentReference
