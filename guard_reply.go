package main

import (
	"reflect"
)

// driverField reads what a server has said and its driver keeps to itself. It changes nothing.
// go.mod pins the drivers, and every test of a read fails if one of them renames a field.
func driverField(owner any, path ...string) reflect.Value {
	field := reflect.ValueOf(owner).Elem()
	for _, name := range path {
		field = field.FieldByName(name)
	}
	return field
}
