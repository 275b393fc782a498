package portproxy

import (
	"net/http"
	"slices"
	"testing"
)

func TestARedirectStaysBeneathThePortsURL(t *testing.T) {
	for _, c := range [][3]string{
		{"", "/a", "/a"},
		{"", "http://localhost:8000/a%2Fb?c#d", "/a%2Fb?c#d"},
		{"", "http://127.0.0.1:8000", "/"},
		{"", "http://localhost:8000//other.example", "/other.example"},
		{"", "http://localhost:8001/a", "http://localhost:8001/a"},
		{"/t", "http://localhost:8000/a", "/t/a"},
		{"/t", "/t/a", "/t/a"},
		{"/t", "//other.example", "//other.example"},
	} {
		if got := (Target{Port: 8000, Prefix: c[0]}).relocate(c[1]); got != c[2] {
			t.Errorf("%q beneath %q: got %q, want %q", c[1], c[0], got, c[2])
		}
	}
}

func TestACookieIsOnlyThePortsOwn(t *testing.T) {
	header := http.Header{"Set-Cookie": {"domain=a; DOMAIN =localhost; Path=/;domain=b; HttpOnly", "c=d"}}
	Target{}.confine(header)
	if got := header["Set-Cookie"]; !slices.Equal(got, []string{"domain=a; Path=/; HttpOnly", "c=d"}) {
		t.Errorf("got %q", got)
	}
}
