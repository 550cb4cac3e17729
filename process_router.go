package main

import (
	"errors"
	"io"
	"net/http"
)

// This file is the router of every JSON API that we serve. Each API says who may call it, and words its own refusals.

// jsonRoutes gives each pattern of http.ServeMux the function that answers it. R is the API's own type of request.
type jsonRoutes[R any] map[string]func(R) (any, error)

// mux serves the routes. No route runs unless admit has accepted the request. An error of either goes to refuse.
func (routes jsonRoutes[R]) mux(
	admit func(http.ResponseWriter, *http.Request) (R, error),
	refuse func(request R, pattern string, err error) withStatus,
) *http.ServeMux {
	mux := http.NewServeMux()
	for pattern, answer := range routes {
		mux.HandleFunc(pattern, func(out http.ResponseWriter, in *http.Request) {
			request, err := admit(out, in)
			if err != nil {
				refuse(request, pattern, err).send(out)
				return
			}
			result, err := answer(request)
			if err != nil {
				refuse(request, pattern, err).send(out)
				return
			}
			reply, hasStatus := result.(withStatus)
			if !hasStatus {
				reply = withStatus{http.StatusOK, result}
			}
			reply.send(out)
		})
	}
	return mux
}

// withStatus is a JSON reply and its HTTP status. A route that returns anything else answers 200.
type withStatus struct {
	status int
	body   any
}

func (reply withStatus) send(out http.ResponseWriter) {
	out.Header().Set("Content-Type", "application/json")
	out.WriteHeader(reply.status)
	out.Write(marshal(reply.body))
}

// faultStatuses lists the faults that an API answers with each HTTP status. The first row that matches holds.
type faultStatuses []struct {
	status int
	faults []*fault
}

// of takes an error that is not listed for a request that the present state does not allow.
func (statuses faultStatuses) of(err error) int {
	for _, row := range statuses {
		if isAny(err, row.faults...) {
			return row.status
		}
	}
	return http.StatusConflict
}

var errBodyIncomplete = errors.New("the body is over its limit, or was cut short")

// readJSONBody reads at most limit bytes. An empty body is null.
func readJSONBody(out http.ResponseWriter, in *http.Request, limit int64) (jsonValue, error) {
	data, err := io.ReadAll(http.MaxBytesReader(out, in.Body, limit))
	if err != nil {
		return jsonValue{}, errBodyIncomplete
	}
	if len(data) == 0 {
		return jsonValue{}, nil
	}
	return parseJSON(data)
}
