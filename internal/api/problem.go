package api

import (
	"fmt"
	"net/http"
)

// Code says what went wrong. Codes are stable, and more may come.
type Code string

// The codes.
const (
	InvalidRequest   Code = "invalid_request"
	IsDirectory      Code = "is_a_directory"
	NotDirectory     Code = "not_a_directory"
	NoInterpreter    Code = "no_interpreter"
	Unsupported      Code = "unsupported"
	Unauthorized     Code = "unauthorized"
	Forbidden        Code = "forbidden"
	ExceedsTemplate  Code = "exceeds_template"
	PermissionDenied Code = "permission_denied"
	NotFound         Code = "not_found"
	SandboxNotFound  Code = "sandbox_not_found"
	CommandNotFound  Code = "command_not_found"
	TemplateNotFound Code = "template_not_found"
	FileNotFound     Code = "file_not_found"
	MethodNotAllowed Code = "method_not_allowed"
	TooSlow          Code = "too_slow"
	Conflict         Code = "conflict"
	NotEmpty         Code = "directory_not_empty"
	SandboxPaused    Code = "sandbox_paused"
	SandboxLost      Code = "sandbox_lost"
	TooLarge         Code = "too_large"
	DiskFull         Code = "disk_full"
	RateLimited      Code = "rate_limited"
	QuotaExceeded    Code = "quota_exceeded"
	Overloaded       Code = "overloaded"
	HeadersTooLarge  Code = "headers_too_large"
	Internal         Code = "internal"
	PortUnreachable  Code = "port_unreachable"
	Unavailable      Code = "unavailable"
	Draining         Code = "draining"
	ServerDiskFull   Code = "server_disk_full"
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
