package main

import (
	"cmp"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"sync"
)

// decodeJSON reads a document into one of this program's own types.
func decodeJSON(text string, target any) error {
	document, err := parseStored(text)
	if err != nil {
		return err
	}
	return document.decodeInto(target)
}

// decodeInto fills a typed value from the tree. Unlike encoding/json it matches keys
// exactly, and does not read the text a second time. It skips nulls and unknown keys.
func (v jsonValue) decodeInto(target any) error { return v.fill(reflect.ValueOf(target).Elem()) }

func (v *jsonValue) fill(to reflect.Value) (err error) {
	if v.isNull() {
		return nil
	}
	kind, items := v.kind, v.items
	switch target := to.Addr().Interface().(type) {
	case *jsonValue:
		*target = *v
		return nil
	case *jsonText:
		*target = jsonText(v.appendTo(nil, false))
		return nil
	case *scalar:
		if *target = v.scalar; kind < jsonArray {
			return nil
		}
		kind = jsonNull
	case *rowKey, *nameList:
		if kind != jsonArray {
			kind, items = jsonArray, []jsonValue{*v}
		}
	}
	switch shape := to.Kind(); {
	case shape == reflect.Pointer:
		to.Set(reflect.New(to.Type().Elem()))
		return v.fill(to.Elem())
	case kind == jsonString && shape == reflect.String:
		to.SetString(v.text)
	case kind == jsonBool && shape == reflect.Bool:
		to.SetBool(v.text == "true")
	case kind == jsonNumber && to.CanInt():
		number, flaw := strconv.ParseInt(v.text, 10, to.Type().Bits())
		if to.SetInt(number); flaw != nil {
			return fmt.Errorf("%s must be a whole number that is not too large", quoteName(v.name))
		}
	case kind == jsonArray && (shape == reflect.Slice || shape == reflect.Array && len(items) == to.Len()):
		if shape == reflect.Slice {
			to.Set(reflect.MakeSlice(to.Type(), len(items), len(items)))
		}
		for i := range items {
			err = cmp.Or(err, items[i].fill(to.Index(i)))
		}
	case kind == jsonObject && shape == reflect.Map:
		to.Set(reflect.MakeMapWithSize(to.Type(), len(items)))
		for i := range items {
			value := reflect.New(to.Type().Elem()).Elem()
			err = cmp.Or(err, items[i].fill(value))
			to.SetMapIndex(reflect.ValueOf(items[i].name), value)
		}
	case kind == jsonObject && shape == reflect.Struct:
		fields := fieldsOf(to.Type())
		for i := range items {
			if index, known := fields[items[i].name]; known {
				err = cmp.Or(err, items[i].fill(to.FieldByIndex(index)))
			}
		}
	default:
		return fmt.Errorf("%s cannot be of type %s", quoteName(v.name), v.kind)
	}
	return err
}

var knownFields sync.Map

// fieldsOf finds a struct's fields, and those that it embeds, by their keys.
func fieldsOf(t reflect.Type) map[string][]int {
	if fields, ok := knownFields.Load(t); ok {
		return fields.(map[string][]int)
	}
	fields := map[string][]int{}
	for _, field := range reflect.VisibleFields(t) {
		if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); key != "" && key != "-" {
			fields[key] = field.Index
		}
	}
	knownFields.Store(t, fields)
	return fields
}
