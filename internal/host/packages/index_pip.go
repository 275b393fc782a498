package packages

import (
	"cmp"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/textfile"
)

const defaultPipIndex = "https://pypi.org/simple"

func (x *Index) readPip() error {
	entries, err := pipEntries()
	if err != nil {
		return err
	}
	config := lastValues(entries)
	config["index-url"] = cmp.Or(config["index-url"], defaultPipIndex)
	if offline := config["no-index"]; offline != "" && !isTrue(offline) && !isFalse(offline) {
		return errdefs.Invalidf("pip's no-index is %s; set it to true or false, with no quotes and no comment after it", quoted(offline))
	} else if isTrue(offline) {
		config["no-index"], config["index-url"], config["extra-index-url"] = "1", "", ""
	}
	for _, setting := range []string{"index-url", "extra-index-url", "find-links"} {
		urls := strings.Fields(config[setting])
		if setting == "find-links" {
			urls = slices.DeleteFunc(urls, isLocal) // FindLocal has those
		}
		for i, text := range urls {
			if urls[i], err = x.allowPip(setting, text); err != nil {
				return err
			}
		}
		config[setting] = strings.Join(urls, " ")
	}
	for _, setting := range []string{
		"index-url", "extra-index-url", "find-links", "no-index", "trusted-host", "timeout", "default-timeout", "retries",
	} {
		if value := strings.Join(strings.Fields(config[setting]), " "); value != "" {
			x.settings["PIP_"+strings.ToUpper(strings.ReplaceAll(setting, "-", "_"))] = value
		}
	}
	x.proxy = config["proxy"]
	return x.trustFile(cmp.Or(config["cert"], os.Getenv("REQUESTS_CA_BUNDLE"), os.Getenv("CURL_CA_BUNDLE"), os.Getenv("SSL_CERT_FILE")))
}

// allowPip returns the URL as the installer gets it.
func (x *Index) allowPip(setting, text string) (string, error) {
	u, err := x.allow(setting, text)
	if err != nil {
		return "", err
	}
	login := u.User
	u.User = nil
	if login == nil && u.Scheme == "https" {
		login = netrcLogin(u.Hostname())
	}
	if login == nil {
		return u.String(), nil
	}
	user := login.Username()
	password, _ := login.Password()
	if password == "" || password == "x-oauth-basic" { // the name is a token
		user, err = x.secret(u, user)
	} else {
		user = url.User(user).String()
		password, err = x.secret(u, password)
	}
	return strings.Replace(u.String(), "://", "://"+user+":"+password+"@", 1), err
}

// entry is one setting of pip's.
type entry struct{ name, value string }

// pipEntries returns the settings that pip install would have, apart from those
// of a virtual environment, in the order in which it takes them.
func pipEntries() ([]entry, error) {
	sections := newSections()
	for _, file := range pipFiles() {
		text, err := readConfig(file)
		if err != nil {
			return nil, err
		}
		sections.read(text)
	}
	entries, env := sections.entries(), variables("PIP_")
	for _, name := range slices.Sorted(maps.Keys(env)) {
		entries = append(entries, entry{name, env[name]})
	}
	// The variables have no order, so the general goes before its exceptions.
	ofEnv := entries[len(entries)-len(env):]
	slices.SortStableFunc(ofEnv, func(a, b entry) int { return strings.Count(b.value, ":all:") - strings.Count(a.value, ":all:") })
	return entries, nil
}

func lastValues(entries []entry) map[string]string {
	config := map[string]string{}
	for _, e := range entries {
		config[strings.Replace(e.name, "no-dependencies", "no-deps", 1)] = e.value
	}
	return config
}

// systemPipFile is a variable so that tests can leave the machine's alone.
var systemPipFile = "/etc/pip.conf"

// pipFiles lists pip's config files with the weakest first.
func pipFiles() []string {
	var system, user []string
	switch runtime.GOOS {
	case "windows":
		system, user = []string{os.Getenv("ProgramData") + `\pip\pip.ini`}, []string{"~/pip/pip.ini", os.Getenv("APPDATA") + `\pip\pip.ini`}
	case "darwin":
		system = []string{"/Library/Application Support/pip/pip.conf"}
		user = []string{"~/.pip/pip.conf", "~/.config/pip/pip.conf", "~/Library/Application Support/pip/pip.conf"}
	default:
		for _, dir := range filepath.SplitList(cmp.Or(os.Getenv("XDG_CONFIG_DIRS"), "/etc/xdg")) {
			system = append(system, dir+"/pip/pip.conf")
		}
		system, user = append(system, systemPipFile), []string{"~/.pip/pip.conf", cmp.Or(os.Getenv("XDG_CONFIG_HOME"), "~/.config") + "/pip/pip.conf"}
	}
	named := os.Getenv("PIP_CONFIG_FILE")
	if strings.EqualFold(named, os.DevNull) {
		return nil
	} else if _, err := os.Stat(named); err == nil {
		user = []string{named}
	}
	return append(system, user...)
}

// sections are those of pip's files that apply to pip install.
type sections map[string]*[]entry

func newSections() sections { return sections{"global": {}, "install": {}} }

// entries leaves out empty values, as pip does.
func (s sections) entries() []entry {
	return slices.DeleteFunc(slices.Concat(*s["global"], *s["install"]), func(e entry) bool { return e.value == "" })
}

// read adds a file, whose values replace those of earlier ones. An indented line continues a value.
func (s sections) read(text string) {
	var section *[]entry
	last, depth := -1, 0
	for raw := range strings.Lines(textfile.WithLF(text)) {
		line := strings.TrimSpace(raw)
		indent, cut := strings.Index(raw, line), strings.IndexAny(line, "=:")
		switch {
		case line == "" || line[0] == '#' || line[0] == ';':
		case last >= 0 && indent > depth:
			e := &(*section)[last]
			e.value = strings.TrimSpace(e.value + " " + line)
		case line[0] == '[':
			name, _, _ := strings.Cut(line[1:], "]")
			section, last = s[name], -1
		case section != nil && cut > 0:
			name := strings.TrimPrefix(strings.ReplaceAll(strings.ToLower(strings.TrimSpace(line[:cut])), "_", "-"), "--")
			last, depth = slices.IndexFunc(*section, func(e entry) bool { return e.name == name }), indent
			if last < 0 {
				last, *section = len(*section), append(*section, entry{name: name})
			}
			(*section)[last].value = strings.TrimSpace(line[cut+1:])
		}
	}
}

// netrcLogin returns the login that the user's netrc has for host by name, or nil.
func netrcLogin(host string) *url.Userinfo {
	text, _ := readConfig(cmp.Or(os.Getenv("NETRC"), "~/.netrc")) // pip goes on without it too
	entry, ours := map[string]string{}, false
	for words := strings.Fields(text); len(words) > 1; words = words[1:] {
		switch words[0] {
		case "machine", "default":
			ours = len(entry) == 0 && words[0] == "machine" && strings.EqualFold(words[1], host)
		case "login", "password":
			if ours {
				entry[words[0]] = strings.Trim(words[1], `"`)
			}
			words = words[1:]
		}
	}
	if len(entry) == 0 {
		return nil
	}
	return url.UserPassword(entry["login"], entry["password"])
}
