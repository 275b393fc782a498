// Package daytona is the back end that puts each sandbox in one of Daytona's.
// Spec.Image names a snapshot of the account's. Each sandbox is billed, so
// [sable.Auto] never chooses it.
package daytona

import (
	"cmp"
	"os"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/backend/hosted"
)

// defaultSnapshot stands for the one that Daytona takes when none is named.
const defaultSnapshot = "default"

// Options choose an account. The zero value chooses as Daytona's SDKs do.
type Options struct {
	// APIKey defaults to DAYTONA_API_KEY.
	APIKey string
	// APIURL defaults to DAYTONA_API_URL, and else to Daytona's own service.
	APIURL string
	// Target is a region. It defaults to DAYTONA_TARGET, and else to the account's.
	Target string
}

// New returns the back end. Daytona is not reached until a sandbox is opened.
func New(options Options) sable.Backend { return backend.Only(newBackend(options)) }

var names = hosted.Names{Vendor: "Daytona", KeyVariable: "DAYTONA_API_KEY", URLVariable: "DAYTONA_API_URL"}

func newBackend(options Options) *hosted.Backend {
	a := &account{
		Client: hosted.NewClient(names, options.APIKey),
		url:    hosted.URL(options.APIURL, os.Getenv("DAYTONA_API_URL"), os.Getenv("DAYTONA_SERVER_URL"), "https://app.daytona.io/api"),
		target: cmp.Or(options.Target, os.Getenv("DAYTONA_TARGET")),
	}
	return hosted.NewBackend("daytona", defaultSnapshot, a, a.url)
}
