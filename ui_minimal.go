//go:build minimal

package main

// The minimal build has only the pages for review. This file is the twin of ui_extras.go.

type uiExtras struct{}

var extraPages []string

func extraRoutes() jsonRoutes[*uiRequest] { return nil }
