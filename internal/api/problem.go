package api

import (
	"fmt"
	"net/http"
)

// Code says what went wrong. Codes are stable, and more may come.
type Code string

// The codes. The manual shows the comment beside each.
const (
	InvalidRequest   Code = "invalid_request"     // change the request
	IsDirectory      Code = "is_a_directory"      // a folder is where a file is needed
	NotDirectory     Code = "not_a_directory"     // a file is where a folder is needed
	NoInterpreter    Code = "no_interpreter"      // the language's interpreter could not be executed
	Unsupported      Code = "unsupported"         // the back end or this server lacks the feature
	Unauthorized     Code = "unauthorized"        // no key, a wrong one or a revoked one
	Forbidden        Code = "forbidden"           // a refused Host or Origin, or a field that this key may not use
	ExceedsTemplate  Code = "exceeds_template"    // the request would widen its template, or can never fit the quota
	PermissionDenied Code = "permission_denied"   // the code's user may not use that file, or it is on a read-only mount
	NotFound         Code = "not_found"           // there is no such thing, or it is not yours
	SandboxNotFound  Code = "sandbox_not_found"   // there is no such sandbox, or it is not yours
	CommandNotFound  Code = "command_not_found"   // the sandbox has no such background command
	TemplateNotFound Code = "template_not_found"  // there is no such template, or you may not use it
	FileNotFound     Code = "file_not_found"      // the sandbox has no such file
	MethodNotAllowed Code = "method_not_allowed"  // the route does not take that method
	TooSlow          Code = "too_slow"            // the body stalled
	Conflict         Code = "conflict"            // a file is in the way, or the sandbox has all the commands, interpreters or ports that it may
	NotEmpty         Code = "directory_not_empty" // a folder with entries is in the way of a move
	SandboxPaused    Code = "sandbox_paused"      // resume the sandbox first
	SandboxLost      Code = "sandbox_lost"        // the sandbox died, expired or gave way, and the detail says which; DELETE still answers 204
	TooLarge         Code = "too_large"           // the body is over its limit
	DiskFull         Code = "disk_full"           // the sandbox's disk is full
	RateLimited      Code = "rate_limited"        // the tenant is over its rate; nothing ran
	QuotaExceeded    Code = "quota_exceeded"      // the tenant is at its quota; nothing ran
	Overloaded       Code = "overloaded"          // the machine has no room; nothing ran
	HeadersTooLarge  Code = "headers_too_large"   // the URL and headers are over their limit
	Internal         Code = "internal"            // a fault in Sable; the server's log has more
	PortUnreachable  Code = "port_unreachable"    // from the port proxy: nothing answers on that port
	Unavailable      Code = "unavailable"         // the operator must repair something
	Draining         Code = "draining"            // the server is shutting down
	ServerDiskFull   Code = "server_disk_full"    // the server's disk is nearly full; the call did not run, and the sandbox lives on
)

var statuses = map[Code]int{
	InvalidRequest: 400, IsDirectory: 400, NotDirectory: 400, NoInterpreter: 400,
	Unsupported: 400, SandboxPaused: 400, Unauthorized: 401, Forbidden: 403, ExceedsTemplate: 403, PermissionDenied: 403,
	NotFound: 404, SandboxNotFound: 404, CommandNotFound: 404, TemplateNotFound: 404, FileNotFound: 404,
	MethodNotAllowed: 405, TooSlow: 408, Conflict: 409, NotEmpty: 409, SandboxLost: 410, TooLarge: 413, DiskFull: 413,
	RateLimited: 429, QuotaExceeded: 429, Overloaded: 429, HeadersTooLarge: 431,
	Internal: 500, PortUnreachable: 502, Unavailable: 503, Draining: 503, ServerDiskFull: 507,
}

// OptionNames is the request header with which Sable's own clients have
// details and hints name options as "flags" or as Python's "keywords".
const OptionNames = "Sable-Option-Names"

// Problem is an error, as an RFC 9457 document.
type Problem struct {
	Title      string `json:"title"`
	Status     int    `json:"status"`
	Code       Code   `json:"code" doc:"Stable; match on this"`
	Detail     string `json:"detail" doc:"The cause and the remedy"`
	Option     string `json:"option,omitempty" doc:"The first option that the detail names, as a field of a request or a key of a template"`
	RetryAfter int    `json:"retry_after,omitempty" doc:"Seconds, as in the Retry-After header"`
}

// Errorf makes a problem with the code's status.
func (c Code) Errorf(format string, args ...any) *Problem {
	p := &Problem{Title: http.StatusText(statuses[c]), Status: statuses[c], Code: c, Detail: fmt.Sprintf(format, args...)}
	if p.Status == http.StatusTooManyRequests || c == Draining {
		p.RetryAfter = 1
	}
	return p
}

func (p *Problem) Error() string { return p.Detail }
