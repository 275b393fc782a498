package server

import (
	"encoding/json"
	"net/http"

	"github.com/sable/sable/internal/console"
)

// isPublic reports whether a route needs no key. The console's page must load for a key to be typed into it.
func isPublic(route string) bool {
	return route == routeHealth || route == console.RoutePage || route == console.RouteFile
}

// isChatter reports whether a route is asked for too often to be worth a line in the log.
func isChatter(route string) bool {
	return route == routeHealth || route == console.RouteFile || console.Polled(route)
}

func (s *Server) addConsole() (err error) {
	if s.console, err = console.New(s.Service, s.LogOnly); err != nil {
		return err
	}
	for _, route := range []string{console.RoutePage, console.RouteFile} {
		s.handle(route, func(x *exchange) error { return console.ServeFile(x.w, x.r) })
	}
	for route, answer := range s.console.Routes() {
		s.handle(route, func(x *exchange) error {
			out, err := answer(x.ctx(), &console.Request{Caller: x.caller, Query: x.r.URL.Query()})
			if err != nil {
				return err
			}
			text, err := json.Marshal(out)
			if err != nil {
				return err
			}
			return send(x, "application/json", text)
		})
	}
	return nil
}

// handle adds a route that is not in the OpenAPI document.
func (s *Server) handle(route string, serve func(*exchange) error) {
	s.mux.HandleFunc(route, func(_ http.ResponseWriter, r *http.Request) {
		x := exchangeOf(r.Context())
		if err := serve(x); err != nil {
			s.refuse(x, err)
		}
	})
}
