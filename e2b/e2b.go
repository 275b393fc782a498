// Package e2b is the back end that puts each sandbox in one of E2B's, or of
// another server of its API. Spec.Image names a template there. Each sandbox is
// billed, so [sable.Auto] never chooses it.
package e2b

import (
	"cmp"
	"os"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/backend/hosted"
)

const vendorDomain = "e2b.app"

// Options choose an account. The zero value chooses as E2B's SDKs do.
type Options struct {
	// APIKey defaults to E2B_API_KEY.
	APIKey string
	// APIURL defaults to E2B_API_URL, and else to api. and E2B_DOMAIN, or E2B's own domain.
	APIURL string
	// SandboxURL is where sandboxes are reached. It defaults to E2B_SANDBOX_URL,
	// and else to the domain that the API names.
	SandboxURL string
}

// New returns the back end. E2B is not reached until a sandbox is opened.
func New(options Options) sable.Backend { return backend.Only(newBackend(options)) }

var names = hosted.Names{Vendor: "E2B", KeyVariable: "E2B_API_KEY", URLVariable: "E2B_API_URL and E2B_SANDBOX_URL"}

func newBackend(options Options) *hosted.Backend {
	a := &account{
		Client:     hosted.NewClient(names, options.APIKey),
		url:        hosted.URL(options.APIURL, os.Getenv("E2B_API_URL")),
		sandboxURL: hosted.URL(options.SandboxURL, os.Getenv("E2B_SANDBOX_URL")),
		domain:     os.Getenv("E2B_DOMAIN"),
	}
	// Another server's sandboxes are never looked for at the vendor's.
	if a.url == "" || a.url == "https://api."+vendorDomain {
		a.domain = cmp.Or(a.domain, vendorDomain)
	}
	a.url = cmp.Or(a.url, "https://api."+a.domain)
	return hosted.NewBackend("e2b", "base", a, a.url, cmp.Or(a.sandboxURL, a.url))
}
