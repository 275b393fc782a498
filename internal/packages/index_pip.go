package packages

import (
	"cmp"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"
)

func (x *Index) readPip() error {
	config, err := pipConfig()
	if err != nil {
		return err
	}
	if config["index-url"] = cmp.Or(config["index-url"], "https://pypi.org/simple"); isTrue(config["no-index"]) {
		config["no-index"], config["index-url"], config["extra-index-url"] = "1", "", ""
	}
	for _, setting := range []string{"index-url", "extra-index-url", "find-links"} {
		urls := strings.Fields(config[setting])
		for i, text := range urls {
			if urls[i], err = x.allowPip(setting, text); err != nil {
				return err
			}
		}
		config[setting] = strings.Join(urls, " ")
	}
	for _, setting := range []string{
		"index-url", "extra-index-url", "find-links", "no-index", "trusted-host", "timeout", "default-timeout", "retries", "only-binary",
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
	if u.User = nil; login == nil && u.Scheme == "https" {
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

// pipConfig returns the settings that pip install would have, apart from those of a virtual environment.
func pipConfig() (map[string]string, error) {
	sections := map[string]map[string]string{"global": {}, "install": {}}
	for _, file := range pipFiles() {
		text, err := readConfig(file)
		if err != nil {
			return nil, err
		}
		readINI(text, sections)
	}
	config := sections["global"]
	maps.Copy(config, sections["install"])
	maps.Copy(config, variables("PIP_"))
	return config, nil
}

// systemPipFile is a variable so that tests can leave the machine's alone.
var systemPipFile = "/etc/pip.conf"

// pipFiles lists them with the weakest first.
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

// readINI adds to those sections that exist. An indented line continues a value.
func readINI(text string, sections map[string]map[string]string) {
	var section map[string]string
	key, depth := "", 0
	for raw := range strings.Lines(text) {
		line := strings.TrimSpace(raw)
		indent, cut := strings.Index(raw, line), strings.IndexAny(line, "=:")
		switch {
		case line == "" || line[0] == '#' || line[0] == ';':
		case key != "" && indent > depth:
			section[key] = strings.TrimSpace(section[key] + " " + line)
		case line[0] == '[':
			name, _, _ := strings.Cut(line[1:], "]")
			section, key = sections[name], ""
		case section != nil && cut > 0:
			key, depth = strings.TrimPrefix(strings.ReplaceAll(strings.ToLower(strings.TrimSpace(line[:cut])), "_", "-"), "--"), indent
			section[key] = strings.TrimSpace(line[cut+1:])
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
