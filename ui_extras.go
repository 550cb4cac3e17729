//go:build !minimal

package main

import "sync"

// This file joins the extras' pages to the web app: the core names only uiExtras, extraPages and extraRoutes.

// uiExtras is what a server keeps for those pages.
type uiExtras struct {
	taskSettings func(*config) (*taskSettings, error)
	wake         chan struct{} // the scheduler's, if this process has one

	saving   sync.Mutex // held from reading the config to writing it
	catalogs catalogCache

	sourcesMemory
}

var extraPages = []string{"tasks", "sources", "workflow"}

func extraRoutes() jsonRoutes[*uiRequest] {
	routes := jsonRoutes[*uiRequest]{
		"GET /api/sources":           (*uiRequest).sources,
		"POST /api/sources/doctor":   (*uiRequest).doctor,
		"POST /api/sources/test":     (*uiRequest).testSource,
		"POST /api/sources/import":   (*uiRequest).importTables,
		"POST /api/sources/mode":     (*uiRequest).changeMode,
		"POST /api/sources/choices":  (*uiRequest).keepChoices,
		"POST /api/sources/values":   (*uiRequest).checkValues,
		"POST /api/sources/paths":    (*uiRequest).scopeOptions,
		"POST /api/sources/plan":     (*uiRequest).planDatabase,
		"GET /api/grants/{source}":   (*uiRequest).grants,
		"GET /api/workflows":         (*uiRequest).workflows,
		"GET /api/workflows/{name}":  (*uiRequest).workflow,
		"GET /api/catalog/{source}":  (*uiRequest).catalog,
		"POST /api/workflows/check":  (*uiRequest).checkWorkflow,
		"POST /api/workflows":        (*uiRequest).saveWorkflow,
		"POST /api/workflows/delete": (*uiRequest).deleteWorkflow,
		"GET /docs":                  (*uiRequest).openAPI,
	}
	for _, route := range taskRoutes() {
		routes[route.pattern] = route.serve
	}
	return routes
}
