package apikeys

import (
	"errors"
	"os"
	"strings"
	"testing"
)

func TestAKeyIsStoredHashedAndCanBeRevoked(t *testing.T) {
	store := &Store{t.TempDir()}
	text, made, err := store.Create("acme", true)
	if err != nil {
		t.Fatal(err)
	}
	file, err := os.ReadFile(store.path(made.ID))
	if err != nil || strings.Contains(string(file), text[len(prefix)+idLen:]) {
		t.Fatalf("the file is %q, %v", file, err)
	}
	if got, err := store.Check(text); err != nil || got.Tenant != "acme" || !got.Admin {
		t.Errorf("got %+v, %v", got, err)
	}
	for _, wrong := range []string{"", made.ID, text + "0", prefix + made.ID + strings.Repeat("0", secretLen), strings.ToUpper(text), Generate()} {
		if _, err := store.Check(wrong); !errors.Is(err, ErrUnknown) {
			t.Errorf("%q: got %v", wrong, err)
		}
	}
	if store.Revoke("../"+made.ID) == nil || store.Revoke(text) != nil || store.Revoke(made.ID) == nil {
		t.Error("only the second revocation should succeed")
	}
	if _, err := store.Check(text); !errors.Is(err, ErrUnknown) {
		t.Errorf("after revoking: %v", err)
	}
}

func TestStoredVersions(t *testing.T) {
	store, id := &Store{t.TempDir()}, "0123456789ab"
	text := prefix + id + strings.Repeat("f", secretLen)
	first := `{"version":1,"id":"` + id + `","tenant":"acme","admin":false,"created_at":"2026-01-01T00:00:00Z","sha256":"` + hash(text) + `"}`
	for file, refusal := range map[string]string{first: "", strings.Replace(first, ":1,", ":2,", 1): "upgrade sable", first[:40]: "damaged"} {
		if err := os.WriteFile(store.path(id), []byte(file), 0o600); err != nil {
			t.Fatal(err)
		}
		_, err := store.Check(text)
		list, listErr := store.List()
		if refusal == "" && (err != nil || len(list) != 1) || refusal != "" && (err == nil || listErr == nil || !strings.Contains(err.Error(), refusal)) {
			t.Errorf("%s: got %v, and the list %v, %v", file, err, list, listErr)
		}
	}
}
