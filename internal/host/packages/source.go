package packages

import (
	"cmp"
	"net/url"
	"strings"
)

// FindSource returns a hash of where the user's installer gets packages, without logins. It is
// a hash because a URL's path may hold a token. It is empty if the installer is set to be offline.
func FindSource(kind Kind) (string, error) {
	find := pipSources
	if kind == NPM {
		find = npmSources
	}
	sources, err := find()
	if err != nil || len(sources) == 0 {
		return "", err
	}
	return digest(sorted(sources))[:idLength], nil
}

func pipSources() (sources []string, err error) {
	entries, err := pipEntries()
	config := lastValues(entries)
	offline := isTrue(config["no-index"])
	urls := config["find-links"]
	if !offline {
		urls += " " + cmp.Or(config["index-url"], defaultPipIndex) + " " + config["extra-index-url"]
	}
	for _, text := range strings.Fields(urls) {
		if !isLocal(text) {
			sources = append(sources, plainURL(text))
		}
	}
	return sources, err
}

func npmSources() (sources []string, err error) {
	config, err := npmConfig()
	if err != nil || isTrue(config["offline"]) {
		return nil, err
	}
	config["registry"] = cmp.Or(config["registry"], defaultNPMRegistry)
	for key, value := range config {
		if namesRegistry(key) {
			sources = append(sources, key+"="+plainURL(value))
		}
	}
	return sources, nil
}

// plainURL leaves out a URL's login and its last slash.
func plainURL(text string) string {
	if u, err := url.Parse(text); err == nil {
		u.User, u.Host = nil, strings.ToLower(u.Host)
		text = u.String()
	}
	return strings.TrimRight(text, "/")
}

// isFromOther reports whether b is known to have been installed from another source.
func (b build) isFromOther(source string) bool {
	r, _ := b.record()
	return source != "" && r.IndexHash != "" && r.IndexHash != source
}
