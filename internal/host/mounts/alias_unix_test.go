//go:build unix

package mounts

import "testing"

func TestAnAliasTakesNothingsPlace(t *testing.T) {
	at := func(host, guest string) Mount { return Mount{Request: Request{Host: host, Guest: guest}, Dir: true} }
	for _, c := range []struct {
		host  string
		other Mount
		has   bool
	}{
		{"/home/me/app", at("/data", "/data"), true},
		{"/home/user/app", at("/home/user/app/data", "/home/user/app/data"), true},
		{"/src/app", at("/src", "/src"), true},
		{"/src/app", at("/other", "/src"), false},
		{"/src/app", at("/other", "/src/app"), false},
		{"/workspace/app", at("/data", "/data"), false},
		{"/dev/shm/app", at("/data", "/data"), false},
		{"/tmp", at("/data", "/data"), false},
		{"/usr/local", at("/data", "/data"), false},
	} {
		workspace := at(c.host, "/workspace")
		all := []Mount{workspace, c.other}
		if got := workspace.alias(all); (got == c.host) != c.has || c.other.alias(all) != "" {
			t.Errorf("%s beside %v has the alias %q", c.host, c.other.Request, got)
		}
	}
}

func TestALinkWithNoRoomGivesWayToOneThatLeadsAllTheWay(t *testing.T) {
	in := Installed{Links: map[string]string{"/home": "var/home", "/home/me/app": "/var/home/me/app", "/home/me/app/x": "y", "/workspace/a": "b"}}
	if got := in.Beside(nil, nil).Links; len(got) != 1 || got["/home/me/app"] != "/var/home/me/app" {
		t.Errorf("got %v", got)
	}
}
