package project

import (
	"encoding/pem"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sable/sable/internal/host/packages"
	"github.com/sable/sable/internal/protocol/egressmsg"
)

// Settings tell a sandbox's package managers where to keep things, and where to fetch them.
type Settings struct {
	Env   map[string]string
	Files map[string]string // by their paths in the sandbox
	Path  []string          // where they install programs
	Notes []string          // which of this user's settings are left out

	cacheHome string // the home folder that has the CacheFolder
}

// NewSettings is for a user with that home folder. It keeps all that is worth keeping in the CacheFolder of cacheHome.
func NewSettings(home, cacheHome string) *Settings {
	cache := cacheHome + CacheFolder
	s := &Settings{
		cacheHome: cacheHome,
		Env: map[string]string{
			"npm_config_cache": cache + "/npm", "YARN_GLOBAL_FOLDER": cache + "/yarn-berry", "pnpm_config_store_dir": cache + "/pnpm-store",
			"BUN_INSTALL_CACHE_DIR": cache + "/bun", "GOPATH": cache + "/go", "CARGO_HOME": cache + "/cargo",
			"GRADLE_USER_HOME": cache + "/gradle", "MAVEN_USER_HOME": cache + "/maven", "MAVEN_OPTS": "-Dmaven.repo.local=" + cache + "/maven/repository",
			"CONDA_PKGS_DIRS": cache + "/conda", "UV_PYTHON_INSTALL_DIR": cache + "/uv-python",
			"UV_LINK_MODE": "copy", // the cache is on another mount than the project
		},
		// These are files because the project's own .npmrc must override them, and because npm warns of a variable of pnpm's.
		Files: map[string]string{
			home + "/.npmrc":          "prefix=" + home + "/.local\n",
			home + "/.config/pnpm/rc": "store-dir=" + cache + "/pnpm-store\n",
		},
		Path: []string{cache + "/go/bin", cache + "/cargo/bin"},
	}
	if home != cacheHome {
		s.Env["XDG_CACHE_HOME"] = cache
		s.Files[home+"/.npmrc"] = "" // protocol.Account knows where that user's packages go
	}
	return s
}

// trustVariables name a file of certificates for one tool or another.
const trustVariables = "SSL_CERT_FILE REQUESTS_CA_BUNDLE CURL_CA_BUNDLE PIP_CERT GIT_SSL_CAINFO NODE_EXTRA_CA_CERTS"

// AddNetwork has every tool trust the system's certificates, which uv, Node and older pips do not by themselves.
// With personal, it adds the certificates and the package indexes that this user's tools are configured with, but no login.
func (s *Settings) AddNetwork(home string, personal bool) {
	var trusted []string
	if i := slices.IndexFunc(egressmsg.SystemRoots, exists); i >= 0 {
		trusted = append(trusted, egressmsg.SystemRoots[i])
	}
	hasRoots := len(trusted) > 0
	s.Files[s.cacheHome+CargoConfig] = "" // in place of an earlier sandbox's
	if personal {
		pip, npm := packages.UserSettings(packages.Pip), packages.UserSettings(packages.NPM)
		s.addIndexes(home, pip, npm)
		s.addMirrors(home)
		trusted = append(trusted, pip["cert"], npm["cafile"], os.Getenv("CARGO_HTTP_CAINFO")) // cargo also reads SSL_CERT_FILE
		for name := range strings.FieldsSeq(trustVariables) {
			trusted = append(trusted, os.Getenv(name))
		}
	}
	if !hasRoots { // a bundle without them would replace the image's
		return
	}
	bundle := home + "/.config/sable/certificates.pem"
	s.Files[bundle] = certificatesIn(trusted)
	for name := range strings.FieldsSeq(trustVariables) {
		s.Env[name] = bundle
	}
}

// certificatesIn takes only certificates from the files, since a key may lie beside them.
func certificatesIn(files []string) string {
	var bundle []byte
	slices.Sort(files)
	for _, name := range slices.Compact(files) {
		for block, rest := pem.Decode(userFile(name)); block != nil; block, rest = pem.Decode(rest) {
			if block.Type == "CERTIFICATE" {
				bundle = append(bundle, pem.EncodeToMemory(block)...)
			}
		}
	}
	return string(bundle)
}

func (s *Settings) addIndexes(home string, pip, npm map[string]string) {
	pipConfig := ""
	for _, key := range []string{"index-url", "extra-index-url"} {
		if value := s.withoutLogins("pip's "+key, pip[key], " "); value != "" {
			pipConfig += key + " = " + value + "\n"
		}
	}
	if pipConfig != "" {
		s.Files[home+"/.config/pip/pip.conf"] = "[global]\n" + pipConfig
	}
	for _, key := range slices.Sorted(maps.Keys(npm)) {
		if key != "registry" && (!strings.HasPrefix(key, "@") || !strings.HasSuffix(key, ":registry")) {
			continue
		}
		if value := s.withoutLogins("npm's "+key, npm[key], " "); value != "" {
			s.Files[home+"/.npmrc"] += key + "=" + value + "\n"
		}
	}
	ofGo := goSettings()
	for name, value := range map[string]string{
		"UV_DEFAULT_INDEX": s.withoutLogins("UV_DEFAULT_INDEX", os.Getenv("UV_DEFAULT_INDEX"), " "),
		"UV_INDEX_URL":     s.withoutLogins("UV_INDEX_URL", os.Getenv("UV_INDEX_URL"), " "),
		"GOPROXY":          s.withoutLogins("GOPROXY", strings.ReplaceAll(ofGo["GOPROXY"], "|", ","), ","),
		"GOPRIVATE":        ofGo["GOPRIVATE"], "GONOPROXY": ofGo["GONOPROXY"], "GONOSUMDB": ofGo["GONOSUMDB"], "GOTOOLCHAIN": ofGo["GOTOOLCHAIN"],
	} {
		if value != "" {
			s.Env[name] = value
		}
	}
}

// goSettings returns what `go env -w` has stored, with this process's variables laid over it.
func goSettings() map[string]string {
	var stored []byte
	if dir, err := os.UserConfigDir(); err == nil {
		stored, _ = os.ReadFile(filepath.Join(dir, "go", "env")) // most users have none
	}
	settings := map[string]string{}
	for _, line := range slices.Concat(strings.Split(string(stored), "\n"), os.Environ()) {
		if name, value, _ := strings.Cut(line, "="); strings.HasPrefix(name, "GO") && value != "" {
			settings[name] = strings.TrimSpace(value)
		}
	}
	return settings
}

// withoutLogins returns a list of URLs without their users and passwords. A URL whose path may hold a token loses
// the path too, so that the tool fails instead of quietly asking the public index.
func (s *Settings) withoutLogins(setting, list, separator string) string {
	var kept []string
	for _, text := range strings.FieldsFunc(list, func(r rune) bool { return r == ' ' || r == '\n' || string(r) == separator }) {
		u, err := url.Parse(text)
		if text == "direct" || text == "off" {
			kept = append(kept, text)
		} else if err == nil && (u.Scheme == "https" || u.Scheme == "http") {
			plain := url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path, RawPath: u.RawPath}
			if slices.ContainsFunc(strings.Split(u.Path, "/"), mayBeToken) {
				plain.Path, plain.RawPath = "/", ""
			}
			if plain.String() != u.String() {
				s.Notes = append(s.Notes, fmt.Sprintf("%s is given without its login, as %s", setting, plain.String()))
			}
			kept = append(kept, plain.String())
		}
	}
	return strings.Join(kept, separator)
}

// mayBeToken takes a long word for one if it has a digit or a capital.
func mayBeToken(word string) bool {
	return len(word) >= 16 && (strings.ContainsAny(word, "0123456789") || strings.ToLower(word) != word)
}
