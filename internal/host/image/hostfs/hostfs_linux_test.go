package hostfs

import (
	"bytes"
	"compress/gzip"
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sable/sable/internal/protocol"
)

const (
	canary      = "hunter2"
	certificate = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same(t *testing.T, what string, got, want any) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// machine is a made-up root folder. A content that starts with "-> " stands for a link.
type machine struct {
	t *testing.T
	Cache
}

type files = map[string]string

func newMachine(t *testing.T) machine { return machine{t, Cache{Dir: t.TempDir(), root: t.TempDir()}} }

func (m machine) write(all files) {
	for name, content := range all {
		name = m.root + name
		must(m.t, os.MkdirAll(filepath.Dir(name), 0o755))
		if target, ok := strings.CutPrefix(content, "-> "); ok {
			must(m.t, os.Symlink(target, name))
		} else {
			must(m.t, os.WriteFile(name, []byte(content), 0o644))
		}
	}
}

// managers write the database in which each has installed some files.
var managers = map[string]func(m machine, installed files){
	"dpkg": func(m machine, installed files) {
		status, sums := "Package: all\nConffiles:\n", ""
		for name, content := range installed {
			if strings.HasPrefix(name, "/etc/") {
				status += fmt.Sprintf(" %s %x\n", name, md5.Sum([]byte(content)))
			} else {
				sums += fmt.Sprintf("%x  %s\n", md5.Sum([]byte(content)), name[1:])
			}
		}
		m.write(files{"/var/lib/dpkg/status": status, "/var/lib/dpkg/info/all.md5sums": sums})
	},
	"pacman": func(m machine, installed files) {
		var packed bytes.Buffer
		w := gzip.NewWriter(&packed)
		for name, content := range installed {
			fmt.Fprintf(w, ".%s time=1.0 size=%d sha256digest=%x\n", name, len(content), sha256.Sum256([]byte(content)))
		}
		must(m.t, w.Close())
		m.write(files{"/var/lib/pacman/local/all-1-1/mtree": packed.String()})
	},
	"apk": func(m machine, installed files) {
		text := "P:all\n"
		for name, content := range installed {
			sum := sha1.Sum([]byte(content))
			text += fmt.Sprintf("F:%s\nR:%s\nZ:Q1%s\n", filepath.Dir(name)[1:], filepath.Base(name), base64.StdEncoding.EncodeToString(sum[:]))
		}
		m.write(files{"/lib/apk/db/installed": text})
	},
	"rpm": func(m machine, installed files) {
		script := "#!/bin/sh\necho\n" // as for a folder
		for _, content := range installed {
			script += fmt.Sprintf("echo %x\n", sha256.Sum256([]byte(content)))
		}
		m.write(files{"/var/lib/rpm/rpmdb.sqlite": "", "/usr/bin/rpm": script})
		must(m.t, os.Chmod(m.root+"/usr/bin/rpm", 0o755))
	},
}

func (m machine) install(manager string, installed files) {
	m.write(installed)
	managers[manager](m, installed)
}

func (m machine) open() *Image {
	image, err := m.Open(m.t.Context())
	must(m.t, err)
	m.t.Cleanup(image.Release)
	return image
}

// shown leaves out the files that every sandbox has.
func shown(t *testing.T, image *Image) files {
	all := files{}
	must(t, filepath.WalkDir(image.Etc, func(name string, e fs.DirEntry, err error) error {
		if err != nil || e.IsDir() {
			return err
		}
		at := "/etc" + strings.TrimPrefix(name, image.Etc)
		if target, err := os.Readlink(name); err == nil {
			all[at] = "-> " + target
			return nil
		}
		content, err := os.ReadFile(name)
		all[at] = string(content)
		return err
	}))
	for name, content := range protocol.EtcFiles(protocol.UID, protocol.UID) {
		same(t, name, all["/etc/"+name], content)
		delete(all, "/etc/"+name)
	}
	return all
}

func TestOnlyWhatIsPublicIsShown(t *testing.T) {
	long := strings.Repeat("# as it was shipped\n", 10)
	asShipped := files{"/etc/browser.d/flags": "FLAGS=--quiet\n# password = example\n", "/etc/fonts/avail/a.conf": "<fontconfig/>\n", "/etc/app/db": "password = $DB_PASSWORD\n"}
	installed := files{
		"/usr/share/app/template": "a template\n", "/etc/added": long, "/etc/edited": "proxy = none\n", "/etc/upgraded": "new = 1\n",
		"/etc/closed/file": "in a closed folder\n", "/etc/private": "closed\n", "/etc/profile": "PATH=/usr/bin\n",
		"/etc/passwd": "root:x:0:0\n",
		// As a site's own package might have them.
		"/etc/pip.conf": "[global]\nindex-url = https://index.example/" + canary, "/etc/yum.repos.d/site.repo": "baseurl=https://repo.example/" + canary,
		"/etc/site/a.conf": "url = https://me:" + canary + "@example.com/\n", "/etc/site/b.json": `{"apiKey": "` + canary + `"}`,
		"/etc/site/c.xml": "<password>" + canary + "</password>", "/etc/site/d": "-----BEGIN EC PRIVATE KEY-----\n" + canary, "/etc/site/e": "bindpw " + canary,
		"/etc/site/client.p12": canary + "1", "/etc/krb5.keytab": canary + "2", "/etc/site/api_token": canary + "3", "/etc/site/secrets/db": canary + "4",
	}
	maps.Copy(installed, asShipped)
	kept := files{
		"/etc/app/from-template": "a template\n", "/etc/ld.so.cache": "glibc-ld.so.cache1.1\x00", "/etc/timezone": "Europe/Paris\n",
		"/etc/ld-musl-x86_64.path": "/lib:/usr/lib\n", "/etc/pki/java/cacerts": "\xfe\xed\xfe\xed\x00", "/etc/upgraded.dpkg-dist": "new = 1\n",
		"/etc/alternatives/java": "-> /opt/jdk/bin/java", "/etc/os-release": "-> ../usr/lib/os-release", "/etc/fonts/conf.d/a.conf": "-> ../avail/a.conf",
		"/etc/fonts/all": "-> avail", "/etc/fonts/first": "-> all/a.conf",
	}
	want := files{
		"/etc/added": long, "/etc/upgraded": "new = 1\n", "/etc/ssl/certs/bundle.crt": certificate, "/etc/ssl/ca-bundle.pem": certificate,
		"/etc/java/java.security": "security.provider.1=SUN\njdk.tls.disabledAlgorithms=SSLv3, RC4\n",
		"/etc/ssl/openssl.cnf":    "[ req ]\ndefault_bits = 4096\n",
	}
	maps.Copy(want, asShipped)
	maps.Copy(want, kept)
	for manager := range managers {
		t.Run(manager, func(t *testing.T) {
			m := newMachine(t)
			m.install(manager, installed)
			m.write(kept)
			m.write(files{
				"/etc/added": long + canary + "\n", "/etc/edited": "proxy = " + canary + "\n", "/etc/upgraded": canary,
				"/etc/npmrc": canary, "/etc/environment": canary, "/etc/gitconfig": canary, "/etc/maven/settings.xml": canary,
				"/etc/apt/auth.conf.d/a": canary, "/etc/apt/apt.conf.d/proxy": canary, "/etc/browser.d/own": canary, "/etc/unheard-of": canary,
				"/etc/browser.d/link": "-> ../unheard-of", "/etc/browser.d/chain": "-> link", "/etc/home": "-> /home/" + canary, "/etc/app/localtime": canary,
				"/etc/ssl/certs/bundle.crt": "# " + canary + "\n" + certificate + canary, "/etc/ssl/certs/plain.pem": canary,
				"/etc/ssl/certs/both.pem": certificate + "-----BEGIN PRIVATE KEY-----\n" + canary, "/etc/ssl/certs/java/cacerts": "\xfe\xed\xfe\xed" + keyMarks[0] + canary,
				"/etc/ssl/ca-bundle.pem": "-> ../../var/lib/bundle", "/var/lib/bundle": certificate,
				"/etc/java/java.security": "# " + canary + "\nsecurity.provider.1=SUN\nown=\\\n  policy.provider=" + canary +
					"\njdk.tls.disabledAlgorithms=SSLv3, \\\n  RC4\npolicy.url.3=https://me:" + canary + "@example.com/\n",
				"/etc/ssl/openssl.cnf": "[ req ]\ninput_password = " + canary + "\nPIN = " + canary + "\ndefault_bits = 4096 # " + canary + "\n",
			})
			must(t, os.Chmod(m.root+"/etc/closed", 0o750))
			must(t, os.Chmod(m.root+"/etc/private", 0o640))
			same(t, "the copy", shown(t, m.open()), want)
			m.InPlace = true
			same(t, "the host's own files", m.open().Exact, []string{
				"/etc/app/db", "/etc/app/from-template", "/etc/browser.d/flags", "/etc/fonts/avail/a.conf", "/etc/ld-musl-x86_64.path", "/etc/ld.so.cache",
				"/etc/pki/java/cacerts", "/etc/ssl/ca-bundle.pem", "/etc/timezone", "/etc/upgraded.dpkg-dist",
			})
		})
	}
}

func TestWithNoPackageManagerOnlyFormatsAreShown(t *testing.T) {
	m := newMachine(t)
	m.write(files{"/etc/app.conf": "a = 1\n", "/etc/empty": "", "/etc/localtime": "TZif2"})
	same(t, "the copy", shown(t, m.open()), files{"/etc/localtime": "TZif2"})
}

func TestCredentialsAmongTheSettingsInUsrAreHidden(t *testing.T) {
	m := newMachine(t)
	m.write(files{"/usr/etc/npmrc": "fund=false\n", "/usr/local/etc/php/php.ini": "memory_limit = 1G\n", "/usr/local/etc/npmrc": "//npm.example/:_authToken=" + canary})
	hidden := func() []string { return m.open().Entries()[0].Hidden }
	same(t, "hidden", hidden(), []string{"local/etc/npmrc"})
	m.write(files{"/usr/etc/npmrc": "_auth=" + canary})
	same(t, "hidden after an edit", hidden(), []string{"etc/npmrc", "local/etc/npmrc"})
}

func TestTheCopyFollowsTheMachine(t *testing.T) {
	m := newMachine(t)
	want := files{"/etc/a/a.conf": "a\n"}
	m.install("dpkg", want)
	want["/etc/alternatives/vi"], want["/etc/ssl/certs/all.crt"] = "-> /usr/bin/vim", certificate
	m.write(want)
	first, before := m.open(), maps.Clone(want)
	written := stampNow(m.indexPath())
	if first.Outdated(t.Context()) || stampNow(m.indexPath()) != written {
		t.Error("a machine that had not changed was scanned again")
	}
	m.write(files{"/etc/new": canary})
	if first.Outdated(t.Context()) {
		t.Error("a file that is not shown outdated the copy")
	}
	for _, change := range []files{{"/etc/alternatives/cc": "-> /usr/bin/gcc"}, {"/etc/ssl/certs/all.crt": certificate + certificate}} {
		m.write(change)
		maps.Copy(want, change)
		same(t, "after a change", shown(t, m.open()), want)
	}
	want["/etc/a/b.conf"] = "b\n"
	m.install("dpkg", files{"/etc/a/a.conf": "a\n", "/etc/a/b.conf": "b\n"})
	same(t, "after an installation", shown(t, m.open()), want)
	same(t, "whether the first is outdated", first.Outdated(t.Context()), true)
	same(t, "the first, which is in use", shown(t, first), before)

	first.Release()
	m.write(files{"/etc/newer": ""})
	m.open()
	if _, err := os.Stat(first.Etc); err == nil {
		t.Error("a copy that nobody uses was kept")
	}
}

func TestAFileThatIsEditedInPlaceIsNoLongerRead(t *testing.T) {
	m := newMachine(t)
	m.install("dpkg", files{"/etc/a/wgetrc": "tries = 3\n"})
	inPlace := m
	inPlace.InPlace = true
	same(t, "the host's own files", inPlace.open().Exact, []string{"/etc/a/wgetrc"})
	m.open()
	m.write(files{"/etc/a/wgetrc": canary})
	same(t, "those after the edit", len(inPlace.open().Exact), 0)
	same(t, "whether the copy has the edit", slices.Contains(slices.Collect(maps.Values(shown(t, m.open()))), canary), false)
}

func TestWhatIsClosedToOthersIsNoLongerShown(t *testing.T) {
	m := newMachine(t)
	want := files{"/etc/a/file": "a\n", "/etc/b/deep/file": "b\n"}
	m.install("dpkg", want)
	m.open()
	for _, step := range [][2]string{{"/etc/a/file", "/etc/a/file"}, {"/etc/b", "/etc/b/deep/file"}} {
		waiting := m.open()
		must(t, os.Chmod(m.root+step[0], 0o700))
		must(t, os.Chtimes(m.path("checked"), time.Time{}, time.Now().Add(-2*recheckAfter)))
		delete(want, step[1])
		same(t, "the copy", shown(t, m.open()), want)
		same(t, "whether the earlier one is outdated", waiting.Outdated(t.Context()), true)
	}
}

func TestADamagedCacheIsMadeAgain(t *testing.T) {
	m := newMachine(t)
	want := files{"/etc/a/a.conf": "a\n"}
	m.install("dpkg", want)
	etc := m.open().Etc
	must(t, os.RemoveAll(etc))
	same(t, "after its removal", shown(t, m.open()), want)
	must(t, os.Truncate(etc+"/a/a.conf", 0))
	must(t, os.Truncate(m.indexPath(), 9))
	same(t, "after a power cut", shown(t, m.open()), want)
}

func TestManyMayMakeTheCopyAtOnce(t *testing.T) {
	m := newMachine(t)
	want := files{"/etc/a/a.conf": "a\n"}
	m.install("dpkg", want)
	images, errs := make([]*Image, 8), make([]error, 8)
	var all sync.WaitGroup
	for i := range images {
		all.Go(func() { images[i], errs[i] = m.Open(t.Context()) })
	}
	all.Wait()
	for i, image := range images {
		must(t, errs[i])
		same(t, "the copy", shown(t, image), want)
		image.Release()
	}
}

func TestThePathHasEveryFolderOfProgramsInUsr(t *testing.T) {
	m := newMachine(t)
	m.write(files{"/usr/local/go/bin/go": "", "/usr/local/share/a": "", "/usr/lib/pg/bin/psql": "", "/usr/bin/ls": "", "/home/me/bin/own": ""})
	same(t, "PATH", searchPath(m.root, "/usr/bin:/bin", "/home/me/bin:/usr/../home/me/bin:/usr/lib/pg/bin/:/usr/bin:/usr/gone:."), "/usr/bin:/bin:/usr/lib/pg/bin:/usr/local/go/bin")
}
