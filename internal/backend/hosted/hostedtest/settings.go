package hostedtest

import (
	"net"
	"testing"

	"github.com/sable/sable"
)

// Down returns the URL of a port on loopback where nothing listens.
func Down(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	listener.Close()
	return "http://" + listener.Addr().String()
}

// Unavailable asserts that the back end opens no sandbox, and what its error says.
func Unavailable(t *testing.T, backend sable.Backend, words string) {
	t.Helper()
	_, err := sable.Open(t.Context(), backend, sable.Spec{})
	(&Case{T: t}).says(err, sable.ErrUnavailable, words)
}
