//go:build minimal

package main

func draftTools() []builtinTool { return nil }
