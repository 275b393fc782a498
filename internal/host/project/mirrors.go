package project

import (
	"bytes"
	"cmp"
	"encoding/xml"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// The settings of Cargo, uv and Maven hold logins and commands too. So each is read into a type that has only the addresses, and written anew.

// CargoConfig is where Cargo's settings are, beneath the home folder. Cargo has no variables for a mirror, so they lie in the cache.
const CargoConfig = CacheFolder + "/cargo/config.toml"

// userFile returns the first of this user's files that has anything in it.
func userFile(names ...string) []byte {
	for _, name := range names {
		if real, err := filepath.EvalSymlinks(name); err == nil && filepath.IsAbs(real) {
			if text := readIn(filepath.Dir(real), filepath.Base(real)); text != "" {
				return []byte(text)
			}
		}
	}
	return nil
}

// addMirrors takes the sandbox's home folder.
func (s *Settings) addMirrors(home string) {
	own, _ := os.UserHomeDir() // without one, its files are relative paths, which are not read
	cargo := cmp.Or(os.Getenv("CARGO_HOME"), filepath.Join(own, ".cargo"))
	uv := cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(own, ".config")) + "/uv/uv.toml"
	for name, text := range map[string]string{
		CargoConfig:           s.cargoMirrors(userFile(cargo+"/config", cargo+"/config.toml")),
		"/.config/uv/uv.toml": s.uvIndexes(userFile(os.Getenv("UV_CONFIG_FILE"), uv, "/etc/uv/uv.toml")),
		"/.m2/settings.xml":   s.mavenMirrors(userFile(filepath.Join(own, ".m2/settings.xml"))),
	} {
		if text != "" {
			s.Files[s.homeOf(name, home)+name] = text
		}
	}
	slices.Sort(s.Notes)
}

func (s *Settings) cargoMirrors(text []byte) string {
	type source struct {
		ReplaceWith string `toml:"replace-with,omitempty"`
		Registry    string `toml:"registry,omitempty"`
		Index       string `toml:"index,omitempty"`
	}
	var config struct {
		Source     map[string]source `toml:"source,omitempty"`
		Registries map[string]source `toml:"registries,omitempty"`
	}
	if toml.Unmarshal(text, &config) != nil {
		return ""
	}
	for _, sources := range []map[string]source{config.Source, config.Registries} {
		for name, each := range sources {
			for _, address := range []*string{&each.Registry, &each.Index} {
				plain, sparse := strings.CutPrefix(*address, "sparse+")
				if *address = s.withoutLogins("Cargo's "+name, plain, " "); sparse && *address != "" {
					*address = "sparse+" + *address
				}
			}
			sources[name] = each
		}
		maps.DeleteFunc(sources, func(_ string, each source) bool { return each == source{} })
	}
	for name, each := range config.Source {
		if with := each.ReplaceWith; with != "" && with != "crates-io" && config.Source[with] == (source{}) && config.Registries[with] == (source{}) {
			s.Notes = append(s.Notes, "Cargo's source "+with+" is left out, since it is no web address")
			return ""
		} else if name != "crates-io" && each.Registry == "" && !slices.ContainsFunc(slices.Collect(maps.Values(config.Source)), func(other source) bool { return other.ReplaceWith == name }) {
			delete(config.Source, name) // it stands for a git repository
		}
	}
	written, _ := toml.Marshal(config) // its types cannot fail
	return string(written)
}

func (s *Settings) uvIndexes(text []byte) string {
	type urls struct {
		Main  string   `toml:"index-url,omitempty"`
		Extra []string `toml:"extra-index-url,omitempty"`
	}
	type index struct {
		Name     string `toml:"name,omitempty"`
		URL      string `toml:"url"`
		Format   string `toml:"format,omitempty"`
		Default  bool   `toml:"default,omitempty"`
		Explicit bool   `toml:"explicit,omitempty"`
	}
	var config struct {
		urls
		Pip     urls    `toml:"pip,omitempty"`
		Indexes []index `toml:"index,omitempty"`
	}
	if toml.Unmarshal(text, &config) != nil {
		return ""
	}
	for _, each := range []*urls{&config.urls, &config.Pip} {
		each.Main = s.withoutLogins("uv's index-url", each.Main, " ")
		each.Extra = strings.Fields(s.withoutLogins("uv's extra-index-url", strings.Join(each.Extra, " "), " "))
	}
	for i := range config.Indexes {
		config.Indexes[i].URL = s.withoutLogins("uv's index", config.Indexes[i].URL, " ")
	}
	config.Indexes = slices.DeleteFunc(config.Indexes, func(each index) bool { return each.URL == "" })
	written, _ := toml.Marshal(config) // its types cannot fail
	return string(written)
}

func (s *Settings) mavenMirrors(text []byte) string {
	type mirror struct {
		ID  string `xml:"id"`
		Of  string `xml:"mirrorOf"`
		URL string `xml:"url"`
	}
	var config struct {
		Mirrors []mirror `xml:"mirrors>mirror"`
	}
	decoder := xml.NewDecoder(bytes.NewReader(text))
	decoder.CharsetReader = func(_ string, r io.Reader) (io.Reader, error) { return r, nil } // addresses are in ASCII
	if decoder.Decode(&config) != nil {
		return ""
	}
	for i, each := range config.Mirrors {
		config.Mirrors[i].URL = s.withoutLogins("Maven's mirror", strings.TrimSpace(each.URL), " ")
	}
	if config.Mirrors = slices.DeleteFunc(config.Mirrors, func(each mirror) bool { return each.URL == "" }); len(config.Mirrors) == 0 {
		return ""
	}
	var written strings.Builder
	_ = xml.NewEncoder(&written).EncodeElement(config, xml.StartElement{Name: xml.Name{Local: "settings"}}) // its types cannot fail
	return written.String()
}

// homeOf returns the home folder beneath which a file of settings lies.
func (s *Settings) homeOf(name, home string) string {
	if strings.HasPrefix(name, CacheFolder+"/") {
		return s.cacheHome
	}
	return home
}
