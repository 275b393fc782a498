package httpapi

import "github.com/sable/sable/internal/server/console"

func (s *Server) addConsole() (err error) {
	if s.console, err = console.New(s.Service, s.LogOnly); err != nil {
		return err
	}
	for _, route := range []string{console.RoutePage, console.RouteFile} {
		s.handle(route, func(x *exchange) error { return console.ServeFile(x.w, x.r) })
	}
	for route, answer := range s.console.Routes() {
		s.handle(route, func(x *exchange) error {
			out, err := answer(x.ctx(), &console.Request{Caller: x.caller, Query: x.r.URL.Query(), Body: x.r.Body})
			if err != nil {
				return err
			}
			return sendJSON(x, out)
		})
	}
	return nil
}
