package packages

import (
	"fmt"
	"testing"
)

func TestAptSources(t *testing.T) {
	for text, want := range map[string]string{
		"deb [arch=amd64 signed-by=/k.gpg] https://Repo.example.com/apt stable main # http://comment.example.com\r\n# deb http://off.example.com x": "[repo.example.com] []",
		"Types: deb\nURIs: http://deb.debian.org/debian\n http://user:word@mirror.example.com:8080/\n\nURIs:http://b.example.com\n":                 "[@apt b.example.com mirror.example.com:8080] []",
		"deb mirror+file:/etc/apt/mirrors.txt noble main\ndeb file:/srv/debs ./":                                                                    "[] [/etc/apt/mirrors.txt]",
		"http://10.0.0.1/ http://[::1]/ http://localhost/ http://0x7f.1/ http://2130706433/ http://*.com/ http://@internet/":                        "[] []",
	} {
		if rules, lists := AptSources(text); fmt.Sprint(rules, lists) != want {
			t.Errorf("%q gave %v %v, want %s", text, rules, lists, want)
		}
	}
}

func TestAptPackagesAreSortedAndKeepTheirVersions(t *testing.T) {
	got, err := Set{Apt: []string{"libpq-dev=15.*", "g++", "libc6:arm64", "g++", "vim/bookworm-backports", "jq=1:1.6-2.1+b1~x"}}.AptPackages()
	if want := "[g++ jq=1:1.6-2.1+b1~x libc6:arm64 libpq-dev=15.* vim/bookworm-backports]"; fmt.Sprint(got) != want || err != nil {
		t.Errorf("got %v, %v", got, err)
	}
}
