package kube

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/sable/sable/internal/inert"
)

// plugin is a program that prints credentials, as the clouds' clusters use.
type plugin struct {
	APIVersion  string `yaml:"apiVersion"`
	Command     string
	Args        []string
	Env         []struct{ Name, Value string }
	InstallHint string `yaml:"installHint"`
	ClusterInfo bool   `yaml:"provideClusterInfo"`
}

// login is who the client is.
type login struct {
	entry
	cluster map[string]any // as a plugin is told of it

	mu      sync.Mutex
	token   string
	cert    tls.Certificate
	expires time.Time // zero until they are first fetched
}

// sign adds the credentials to a request, or has them ready for its handshake.
func (l *login) sign(r *http.Request) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Now().After(l.expires) {
		if err := l.fetch(r.Context()); err != nil {
			return err
		}
	}
	u := &l.User
	if l.token != "" {
		r.Header.Set("Authorization", "Bearer "+l.token)
	} else if u.Username != "" {
		r.SetBasicAuth(u.Username, u.Password)
	}
	for name, value := range map[string]string{"Impersonate-User": u.As, "Impersonate-Uid": u.AsUID} {
		if value != "" {
			r.Header.Set(name, value)
		}
	}
	r.Header["Impersonate-Group"] = u.AsGroups
	for name, values := range u.AsExtra {
		r.Header["Impersonate-Extra-"+url.QueryEscape(name)] = values
	}
	return nil
}

// expire is for credentials that the server has refused.
func (l *login) expire() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.expires = time.Time{}
}

func (l *login) certificate(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return new(l.cert), nil
}

func (l *login) fetch(ctx context.Context) error {
	u := &l.User
	token, expires := []byte(u.Token), time.Now().Add(time.Minute) // files are rotated
	cert, certErr := l.content(u.CertData, u.CertFile)
	key, keyErr := l.content(u.KeyData, u.KeyFile)
	err := cmp.Or(certErr, keyErr)
	switch {
	case err != nil:
	case u.AuthProvider != nil:
		err = fmt.Errorf("the auth-provider %s is not supported; use an exec plugin, such as kubelogin", u.AuthProvider.Name)
	case u.TokenFile != "":
		token, err = l.content("", u.TokenFile)
	case u.Exec != nil && u.Token == "" && cert == nil:
		var got pluginStatus
		got, err = l.runPlugin(ctx)
		token, cert, key = []byte(got.Token), []byte(got.ClientCertificateData), []byte(got.ClientKeyData)
		expires = cmp.Or(got.ExpirationTimestamp, time.Now().AddDate(1, 0, 0)).Add(-10 * time.Second)
	}
	if err == nil && len(cert) > 0 {
		l.cert, err = tls.X509KeyPair(cert, key)
	}
	if err == nil {
		l.token, l.expires = string(bytes.TrimSpace(token)), expires
	}
	return err
}

type pluginStatus struct {
	Token, ClientCertificateData, ClientKeyData string
	ExpirationTimestamp                         time.Time
}

// pluginPath takes a relative path to be beside the kubeconfig, and leaves a bare name for the PATH.
func (l *login) pluginPath() string {
	if command := l.User.Exec.Command; filepath.Base(command) == command {
		return command
	}
	return l.path(l.User.Exec.Command)
}

// runPlugin gives the plugin no input, which is the code's.
func (l *login) runPlugin(ctx context.Context) (pluginStatus, error) {
	p := l.User.Exec
	spec := map[string]any{"interactive": false}
	if p.ClusterInfo {
		spec["cluster"] = l.cluster
	}
	info, _ := json.Marshal(map[string]any{"apiVersion": p.APIVersion, "kind": "ExecCredential", "spec": spec}) // its types cannot fail
	cmd := exec.CommandContext(ctx, l.pluginPath(), p.Args...)
	cmd.Env, cmd.WaitDelay = append(os.Environ(), "KUBERNETES_EXEC_INFO="+string(info)), time.Second
	for _, variable := range p.Env {
		cmd.Env = append(cmd.Env, variable.Name+"="+variable.Value)
	}
	var answer struct{ Status pluginStatus }
	out, err := cmd.Output()
	if exit, ran := errors.AsType[*exec.ExitError](err); ran {
		return answer.Status, fmt.Errorf("the plugin %s failed: %s", p.Command, cmp.Or(inert.LastLine(string(exit.Stderr), 300), exit.Error()))
	} else if err != nil {
		return answer.Status, fmt.Errorf("%w %s", err, strings.Join(strings.Fields(p.InstallHint), " "))
	}
	if json.Unmarshal(out, &answer) != nil || answer.Status.Token+answer.Status.ClientCertificateData == "" {
		return answer.Status, fmt.Errorf("the plugin %s printed no ExecCredential", p.Command)
	}
	return answer.Status, nil
}
