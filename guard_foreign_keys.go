package main

// foreignKey is what the catalog says of one, for the check of references and for inspect.
type foreignKey struct {
	Name              string   `json:"name"`
	Columns           []string `json:"columns"`
	ReferencedSchema  string   `json:"referenced_schema"`
	ReferencedTable   string   `json:"referenced_table"`
	ReferencedColumns []string `json:"referenced_columns"`
}

// addKeyColumn takes the catalog's rows one at a time, each key's together and in the order of its columns.
func addKeyColumn(keys []foreignKey, row []string) []foreignKey {
	name, column := row[0], row[1]
	parentSchema, parentTable, parentColumn := row[2], row[3], row[4]
	if len(keys) == 0 || keys[len(keys)-1].Name != name {
		keys = append(keys, foreignKey{Name: name, ReferencedSchema: parentSchema, ReferencedTable: parentTable})
	}
	last := &keys[len(keys)-1]
	last.Columns = append(last.Columns, column)
	last.ReferencedColumns = append(last.ReferencedColumns, parentColumn)
	return keys
}
