package sable_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/egress/egresstest"
	"github.com/sable/sable/internal/testing/testenv"
	"github.com/sable/sable/native"
)

// onHostImage returns what a script that must succeed prints.
func onHostImage(t *testing.T, spec sable.Spec, script string, args ...string) string {
	t.Helper()
	spec.Limits.Timeout = 2 * time.Minute
	result, err := sable.Run(t.Context(), native.New(), spec, sable.Code{Language: sable.Bash, Source: script, Args: args})
	if err != nil {
		t.Fatal(err)
	} else if result.Status != sable.StatusOK {
		t.Fatalf("%s\n%s%s", result.Status, result.Stdout, result.Stderr)
	}
	return result.Stdout
}

// systemProgram returns the path of a program that the host image must have.
func systemProgram(t *testing.T, pattern string) string {
	found, _ := filepath.Glob(pattern) // the pattern is valid
	testenv.That(t, len(found) > 0, pattern)
	return found[0]
}

func TestChromiumFindsItsSettings(t *testing.T) {
	systemProgram(t, "/usr/bin/chromium")
	if got := onHostImage(t, sable.Spec{}, "chromium --version"); !strings.HasPrefix(got, "Chromium ") {
		t.Errorf("got %q", got)
	}
}

func TestPostgreSQLStartsWithItsDefaults(t *testing.T) {
	testenv.Slow(t)
	programs := filepath.Dir(systemProgram(t, "/usr/lib/postgresql/*/bin/initdb"))
	const script = `PATH=$1:$PATH; { initdb --no-sync db && pg_ctl -D db -l log start; } >&2 && psql -At -c 'select 6 * 7' postgres`
	if got := onHostImage(t, sable.Spec{}, script, programs); got != "42\n" {
		t.Errorf("got %q", got)
	}
}

func TestJavaCallsASecretsHost(t *testing.T) {
	testenv.Slow(t)
	systemProgram(t, "/usr/bin/javac")
	site := egresstest.NewSite(t, egresstest.Content(), "api.test")
	t.Setenv("SSL_CERT_FILE", site.CAFile)
	t.Setenv("KEY", "canary-5f1c9a77")
	host := fmt.Sprint("api.test:", site.TLSPort)
	spec := sable.Spec{
		Network: sable.Network{AllowHosts: []string{host}, AddHosts: []string{"api.test:127.0.0.1"}, Secrets: []string{"KEY@" + host}},
		Env:     map[string]string{"JAVA_TOOL_OPTIONS": "-Down=kept"},
	}
	const script = `cat > Call.java <<'END'
import java.net.*;
import java.net.http.*;

class Call {
	public static void main(String[] args) throws Exception {
		var address = URI.create(args[0]);
		var old = (HttpURLConnection) address.toURL().openConnection();
		old.setRequestProperty("Authorization", System.getenv("KEY"));
		var request = HttpRequest.newBuilder(address).header("Authorization", System.getenv("KEY")).build();
		System.out.println(old.getResponseCode() + " " + HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.discarding()).statusCode());
		for (var to : new URI[] {address, URI.create("http://127.0.0.1:8000")}) System.out.println(ProxySelector.getDefault().select(to).get(0).type());
		System.out.println(System.getProperty("own"));
		java.security.KeyStore.getInstance(new java.io.File(System.getProperty("javax.net.ssl.trustStore")), "changeit".toCharArray());
	}
}
END
java Call.java "$1"`
	if got := onHostImage(t, spec, script, "https://"+host+"/echo"); got != "200 200\nHTTP\nDIRECT\nkept\n" || len(site.Requests()) != 2 {
		t.Errorf("got %q after %d requests", got, len(site.Requests()))
	}
	for _, request := range site.Requests() {
		if got := request.Header.Get("Authorization"); got != "canary-5f1c9a77" {
			t.Errorf("the host got %q", got)
		}
	}
	spec.Network.Secrets, spec.Env = nil, nil
	if got := onHostImage(t, spec, "java --version 2>&1 >/dev/null"); got != "" {
		t.Errorf("with no secret, Java says %q", got)
	}
}
