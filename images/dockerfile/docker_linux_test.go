package dockerfile_test

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/sable/sable"
	"github.com/sable/sable/images/dockerfile"
	"github.com/sable/sable/internal/host/image/imagetest"
	"github.com/sable/sable/internal/testing/testenv"
)

// dockerfiles are built in this order by both builders. Where the front end of Docker 20.10 lacks a feature, it gets same.
var dockerfiles = []struct {
	name, text, same, target string
	args                     map[string]string
}{
	{name: "settings", text: `FROM apt-base
MAINTAINER A Person
ENV A=1 B="two words" PATH=/opt/bin:$PATH
ENV A=2 C=$A${MISSING:-none}${B:+set}
ENV OLD the old form
LABEL one=1 "two words"=$B
EXPOSE 80 53/udp 7000-7002
VOLUME /data /logs
VOLUME ["/more"]
STOPSIGNAL SIGINT
HEALTHCHECK --interval=5s --timeout=2s --start-period=1s --retries=4 CMD test -e /data
SHELL ["/bin/bash", "-c"]
CMD echo $A
ENTRYPOINT ["/bin/env"]
USER 7:8
WORKDIR /usr
WORKDIR lib/../share`},
	{name: "inherits", text: `FROM same-settings
ENTRYPOINT sleep 1
HEALTHCHECK NONE
LABEL one=again
WORKDIR /made/for/seven`},
	{name: "users", text: `FROM apt-base
RUN adduser --quiet --uid 1234 --disabled-password --gecos '' app && addgroup --quiet --gid 99 team && adduser --quiet app team \
 && install -m 4755 -o app /bin/true /usr/local/bin/as-app && install -d -m 2770 -g team /srv/team && mkfifo /srv/pipe \
 && ln /usr/local/bin/as-app /srv/linked && rm -r /etc/apt /usr/bin/yes && mkdir /etc/apt && touch /etc/apt/new && chmod 600 /etc/issue
USER app
WORKDIR /home/app/work/deep
COPY --chown=app file.txt owned
COPY --chown=app:team tree /srv/new/tree
COPY --chown=55 file.txt /srv/number/
COPY file.txt roots
RUN ["sh", "-c", "id > id; echo $HOME $PWD > home; umask > /srv/team/umask"]`},
	{name: "copies", text: `FROM apt-base
WORKDIR /app
COPY . all
COPY tree .
COPY *.txt nothing-* tree/sub/*.sh globbed/
COPY ["with space", "/tmp"]
COPY file.txt renamed
COPY link-to-file link-to-tree/sub followed/
COPY --chmod=751 tree/ modes/
COPY file.txt /lib/through-link/
COPY ../../file.txt clamped
COPY tree /var/mail`},
	{name: "archives", text: `FROM apt-base
ADD plain.tar /unpacked/
ADD packed.tgz /opt
ADD file.txt tree /added/
COPY plain.tar /kept/`},
	{name: "arguments", args: map[string]string{"GIVEN": "by flag", "TAG": "latest", "UNDECLARED": "x"}, text: `ARG BASE=apt-base TAG=missing
ARG GLOBAL=global-$TAG
FROM ${BASE}:$TAG
ENV BEFORE=${GLOBAL:-unset} BOTH=env
ARG GLOBAL TARGETARCH GIVEN=default EMPTY
ARG LOCAL=local-$GLOBAL
ENV KEPT=$LOCAL/$TARGETARCH
RUN env | grep -iv -e _proxy -e ^PIP_RETRIES -e ^HOSTNAME | sort > /env`},
	{name: "stages", target: "wanted", text: `FROM apt-base AS Tools
ENV FROM_TOOLS=yes
RUN mkdir -p /out/bin && echo made > /out/bin/tool && chown 7:8 /out/bin/tool && chmod 2750 /out/bin/tool && ln -s /out/bin /out/link
FROM apt-base AS unneeded
RUN false
FROM tools AS wanted
COPY --from=0 /out /copy
COPY --from=tools --chown=9:9 /out/link/tool /chowned
COPY --from=same-archives /unpacked/data /from-image
FROM apt-base
RUN false`},
	{name: "scratch", text: `FROM scratch
COPY --from=apt-base /etc/debian_version /etc/
COPY tree /
CMD ["/sub/run.sh"]`},
	{name: "parent", text: `FROM apt-base
ONBUILD ENV TRIGGERED=yes
ONBUILD COPY file.txt /triggered/$TRIGGERED`},
	{name: "child", text: "\ufeff# escape=`\r\nFROM same-parent\r\nENV ONE=c:\\dir `\r\n  # a comment\r\n  TWO=$TRIGGERED\r\n"},
	// Each target exists, since Docker 20.10 leaves a mount point in the image.
	{name: "mounts", text: `FROM apt-base
RUN --mount=type=cache,target=/var/cache/apt,uid=7,mode=0700 --mount=source=tree,target=/mnt --mount=type=tmpfs,target=/var/log \
 echo kept > /var/cache/apt/file && cp /mnt/sub/run.sh /var/log/ && ls /var/log > /seen && stat -c '%a %u' /var/cache/apt /var/log >> /seen
RUN --mount=type=cache,target=/var/cache/apt,uid=7,mode=0700 cp /var/cache/apt/file /from-cache`},
	{name: "heredocs", text: `# syntax=docker/dockerfile:1
FROM apt-base
ARG WHO=world
COPY <<EOF <<-'RAW' /docs/
hello "$WHO"
EOF
	hello $WHO
	RAW
RUN <<EOF
echo one $WHO > /one
echo two >> /one
EOF
RUN cat <<A > /a && cat <<B > /b
$WHO
A
b
B
RUN <<EOF
#!/bin/bash
echo ${BASH_VERSION:+bash} > /shell
EOF
COPY --link --chown=3:4 tree /linked/tree
COPY --chmod=go-rwx,u+x file.txt /symbolic`, same: `FROM apt-base
RUN mkdir /docs && echo 'hello "world"' > /docs/EOF && echo 'hello $WHO' > /docs/RAW && printf 'one world\ntwo\n' > /one \
 && echo world > /a && echo b > /b && echo bash > /shell
COPY --chown=3:4 tree /linked/tree
COPY --chmod=700 file.txt /symbolic`},
	{name: "download", text: `FROM scratch
ARG URL SUM
ADD $URL/files/file.txt?x=1 /fetched/
ADD --checksum=sha256:$SUM --chown=5:6 $URL/packed.tgz /archive`, same: `FROM scratch
COPY --chmod=600 file.txt /fetched/
COPY --chmod=600 --chown=5:6 packed.tgz /archive`},
}

func docker(t testing.TB, stdin io.Reader, args ...string) []byte {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.Command(cmp.Or(os.Getenv("SABLE_TEST_DOCKER_BUILD"), "docker"), args...)
	cmd.Env, cmd.Stdin, cmd.Stderr = append(os.Environ(), "DOCKER_BUILDKIT=1"), stdin, &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("docker %q: %v\n%s", args, err, &stderr)
	}
	return out
}

func TestTheSameImagesAsDocker(t *testing.T) {
	testenv.Slow(t)
	testenv.That(t, os.Getenv("SABLE_TEST_IMAGE") != "", "a Docker daemon for tests, such as rigs/docker starts")
	testenv.That(t, os.Getenv("SABLE_TEST_APT_ROOT") != "", "SABLE_TEST_APT_ROOT, from rigs/apt-image")
	newHome(t)
	root, err := os.ReadFile(os.Getenv("SABLE_TEST_APT_ROOT"))
	must(t, err)
	docker(t, bytes.NewReader(root), "import", "-", "apt-base")
	_, err = store(t).Import(t.Context(), bytes.NewReader(root), "apt-base")
	must(t, err)
	base := listing{}
	base.apply(t, bytes.NewReader(root), false)

	archive := imagetest.Tar("0750 3:4 data/", "4711 3:4 data/program=x", "data/link -> program", "4711 3:4 data/hard => data/program", "implied/file=y")
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, _ = packer.Write(archive)
	must(t, packer.Close())
	dir := folder(t, "file.txt=text\n", "other.txt", "with space=s", "0700 0:0 tree/", "0750 0:0 tree/sub/", "0755 0:0 tree/sub/run.sh=true\n",
		"0600 0:0 tree/private=p", "tree/empty/", "tree/dangling -> /no/where", "tree/b.log", "link-to-file -> file.txt", "link-to-tree -> tree",
		"ignored/", "ignored/gone", "ignored/deep/", "ignored/deep/kept", "logs/", "logs/a.log", "secret.txt",
		".dockerignore=# a comment\nignored\n!ignored/deep/kept\n**/*.log\n/secret.txt\n")
	write(t, dir, "plain.tar", string(archive))
	write(t, dir, "packed.tgz", packed.String())
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.ServeFile(w, r, dir+strings.TrimPrefix(r.URL.Path, "/files"))
	}))
	defer server.Close()
	network, url := reach(server)

	var tags []string
	for _, d := range dockerfiles {
		tag, args := "same-"+d.name, map[string]string{"URL": url, "SUM": fmt.Sprintf("%x", sha256.Sum256(packed.Bytes()))}
		command := []string{"build", "--network=none", "--tag", tag, "--target=" + d.target, "--file=-", dir}
		for name, value := range d.args {
			args[name], command = value, append(command, "--build-arg", name+"="+value)
		}
		docker(t, strings.NewReader(cmp.Or(d.same, d.text)), command...)
		job{text: d.text, dir: dir, tag: tag, spec: sable.Spec{Network: network}, options: dockerfile.Options{Args: args, Target: d.target}}.run(t)
		tags = append(tags, tag)
	}
	defer docker(t, nil, append([]string{"rmi", "apt-base"}, tags...)...)
	saved := readSaved(t, docker(t, nil, append([]string{"save"}, tags...)...))
	for i, tag := range tags {
		t.Run(dockerfiles[i].name, func(t *testing.T) {
			ours, theirs, first := listing{}, listing{}, 0
			if !strings.HasPrefix(dockerfiles[i].text, "FROM scratch") {
				ours, theirs, first = maps.Clone(base), maps.Clone(base), 1
			}
			config := stored(t, tag, ours, first)
			for _, layer := range saved[tag+":latest"].layers[first:] {
				theirs.apply(t, bytes.NewReader(layer), true)
			}
			same(t, ours, theirs)
			same(t, settings(t, config), settings(t, saved[tag+":latest"].config))
		})
	}
}

// reach returns rules that allow only a test's server, and its URL under them.
func reach(server *httptest.Server) (sable.Network, string) {
	host := "files.test" + server.URL[strings.LastIndex(server.URL, ":"):]
	return sable.Network{AllowHosts: []string{host}, AddHosts: []string{"files.test:127.0.0.1"}}, "http://" + host
}

// settings returns a configuration without its layers, times and empty fields.
func settings(t testing.TB, config []byte) map[string]any {
	var whole struct {
		Architecture, OS, Author string
		Config                   map[string]any
	}
	must(t, json.Unmarshal(config, &whole))
	all := map[string]any{"platform": whole.OS + "/" + whole.Architecture, "author": whole.Author}
	maps.Copy(all, whole.Config)
	maps.DeleteFunc(all, func(_ string, value any) bool {
		return slices.Contains([]string{"<nil>", "", "false"}, fmt.Sprint(value))
	})
	return all
}

type savedImage struct {
	config []byte
	layers [][]byte
}

func readSaved(t testing.TB, data []byte) map[string]savedImage {
	files, links, whole := map[string][]byte{}, map[string]string{}, bytes.NewReader(data)
	for archive := tar.NewReader(whole); ; {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		must(t, err)
		files[h.Name], links[h.Name] = data[len(data)-whole.Len():][:h.Size], strings.TrimPrefix(h.Linkname, "../")
	}
	var manifest []struct {
		Config           string
		RepoTags, Layers []string
	}
	must(t, json.Unmarshal(files["manifest.json"], &manifest))
	images := map[string]savedImage{}
	for _, item := range manifest {
		img := savedImage{config: files[item.Config]}
		for _, layer := range item.Layers {
			img.layers = append(img.layers, files[cmp.Or(links[layer], layer)])
		}
		images[item.RepoTags[0]] = img
	}
	return images
}
