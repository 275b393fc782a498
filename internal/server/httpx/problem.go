package httpx

import (
	"context"
	"errors"
	"net/http"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/statedir"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/server/service"
)

// codes gives the code for each class of error. The first that matches counts.
var codes = []struct {
	class error
	code  api.Code
}{
	{service.ErrNoSandbox, api.SandboxNotFound},
	{service.ErrNoCommand, api.CommandNotFound},
	{service.ErrNoTemplate, api.TemplateNotFound},
	{service.ErrNotFound, api.NotFound},
	{service.ErrForbidden, api.Forbidden},
	{sable.ErrNotEmpty, api.NotEmpty}, // before ErrConflict, which it matches too
	{service.ErrConflict, api.Conflict},
	{service.ErrQuota, api.QuotaExceeded},
	{service.ErrOverloaded, api.Overloaded},
	{service.ErrServerDisk, api.ServerDiskFull},
	{service.ErrDraining, api.Draining},
	{service.ErrNoFile, api.FileNotFound},
	{service.ErrFileDenied, api.PermissionDenied},
	{service.ErrSandboxDisk, api.DiskFull},
	{config.ErrExceedsTemplate, api.ExceedsTemplate},
	{sable.ErrLost, api.SandboxLost},
	{sable.ErrPaused, api.SandboxPaused},
	{sable.ErrIsDir, api.IsDirectory},
	{sable.ErrNotDir, api.NotDirectory},
	{sable.ErrNoInterpreter, api.NoInterpreter},
	{sable.ErrUnsupported, api.Unsupported},
	{sable.ErrInvalid, api.InvalidRequest},
}

// Problem says what err means to a client. It is the one place where classes become codes.
func Problem(ctx context.Context, err error) *api.Problem {
	if problem, ok := errors.AsType[*api.Problem](err); ok {
		return problem
	}
	if limited, ok := errors.AsType[*service.RateError](err); ok {
		problem := api.RateLimited.Errorf("%s", limited)
		problem.RetryAfter = int(limited.RetryAfter.Seconds())
		return problem
	}
	err = statedir.Explain(err)
	problem := codeOf(err).Errorf("%s", termsafe.Message(errdefs.SpellingOf(ctx).Message(err), 2000))
	if options := errdefs.Options(err); len(options) > 0 {
		problem.Option = config.KeyName(options[0])
	}
	return problem
}

func codeOf(err error) api.Code {
	for _, c := range codes {
		if errors.Is(err, c.class) {
			return c.code
		}
	}
	switch {
	case errors.As(err, new(*protocol.Failure)): // a guest's error is the tenant's to deal with, and no failure of the server
		return api.InvalidRequest
	case errors.Is(err, statedir.ErrFull):
		return api.ServerDiskFull
	case errors.Is(err, sable.ErrUnavailable):
		return api.Unavailable
	}
	return api.Internal
}

// Spelling returns how the answers to a request name options.
func Spelling(r *http.Request) errdefs.Spelling {
	switch r.Header.Get(api.OptionNames) {
	case "flags":
		return config.Flag
	case "keywords":
		return config.Keyword
	}
	return config.Key
}
