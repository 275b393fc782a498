package auditlog

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestVerifyNamesTheFirstFault(t *testing.T) {
	original := newLog(t, 100)
	if got := verified(t, original); got != (Report{Records: 300, First: 1, Last: 300}) {
		t.Fatalf("untouched log: %+v", got)
	}
	type tampering struct {
		sql    string
		seq    int64
		reason string
	}
	cases := []tampering{
		{"DELETE FROM records WHERE seq = 1", 1, "removed"},
		{"DELETE FROM records WHERE seq IN (40, 41, 90)", 40, "removed"},
		{"DELETE FROM records WHERE seq > 290", 291, "removed"},
		{"DELETE FROM records", 1, "removed"},
		{"UPDATE records SET seq = -seq WHERE seq IN (7, 9); UPDATE records SET seq = 16 + seq WHERE seq < 0", 7, "moved"},
		{"DELETE FROM records WHERE seq = 20; UPDATE records SET seq = 1 - seq WHERE seq > 20; UPDATE records SET seq = -seq WHERE seq < 0", 20, "moved"},
		{"UPDATE records SET body = '{}' WHERE seq = 10; DELETE FROM records WHERE seq = 11", 10, "edited"},
		{"UPDATE records SET sandbox = sandbox || call, call = '' WHERE seq = 5", 5, "edited"},
		{"UPDATE records SET data = NULL WHERE seq = 5", 5, "edited"},
		{"INSERT INTO records SELECT 301, time, kind, tenant, sandbox, call, status, prev, sig, body, data FROM records WHERE seq = 3", 301, "edited"},
		{"INSERT INTO records SELECT 0, time, kind, tenant, sandbox, call, status, prev, sig, body, data FROM records WHERE seq = 3", 0, "edited"},
		{"DELETE FROM head", 0, "head"},
		{"DELETE FROM records WHERE seq = 300; UPDATE head SET checkpoint = replace(checkpoint, ' 300 ', ' 299 ')", 0, "head"},
		{"DROP INDEX by_status", 0, "indexes"},
		{"DROP TABLE records", 0, "tables"},
		{"CREATE TRIGGER hide BEFORE INSERT ON records BEGIN SELECT RAISE(IGNORE); END", 0, "triggers"},
		{`DROP INDEX by_tenant; CREATE INDEX by_tenant  ON records (tenant, time, kind) WHERE tenant <> '' AND seq <> 4;
		  PRAGMA writable_schema = ON; UPDATE sqlite_schema SET sql = replace(sql, ' AND seq <> 4', '')`, 0, "one of its indexes"},
	}
	for _, set := range []string{
		"time = time + 1", "kind = 'x'", "tenant = 'x'", "sandbox = 'x'", "call = 'x'", "status = 'x'",
		"body = body || ' '", "data = x'00'", "prev = zeroblob(32)", "sig = zeroblob(64)", "sig = x''",
	} {
		for _, seq := range []int64{1, uncheckedRun, 300} {
			if seq > 1 || !strings.HasPrefix(set, "prev") {
				cases = append(cases, tampering{fmt.Sprintf("UPDATE records SET %s WHERE seq = %d", set, seq), seq, "edited"})
			}
		}
	}
	for _, c := range cases {
		t.Run(c.sql, func(t *testing.T) {
			dir := copyLog(t, original)
			edit(t, dir, c.sql)
			_, err := verify(dir)
			wantBroken(t, err, c.seq, c.reason)
		})
	}
}

func TestRelinkingDoesNotHideAnEdit(t *testing.T) {
	dir := newLog(t, 5)
	edit(t, dir, "UPDATE records SET body = '{}' WHERE seq = 4")
	all := records(dir, Filter{})
	for i, r := range all[:len(all)-1] {
		next := link(r.digest(r.sums()), r.Sig)
		all[i+1].Prev = next[:]
		edit(t, dir, "UPDATE records SET prev = ? WHERE seq = ?", next[:], r.Seq+1)
	}
	_, err := verify(dir)
	wantBroken(t, err, 4, "edited")
}

func TestVerifyFindsChangedBytesInTheFile(t *testing.T) {
	original := newLog(t, 100)
	edit(t, original, "PRAGMA wal_checkpoint(TRUNCATE)")
	file := must(os.ReadFile(filepath.Join(original, dbFile)))

	dir := copyLog(t, original)
	check(t, os.WriteFile(filepath.Join(dir, dbFile), bytes.ReplaceAll(file, []byte("output 50"), []byte("output 51")), 0o600))
	_, err := verify(dir)
	wantBroken(t, err, 152, "edited")

	page := bytes.Index(file, []byte("output 50")) &^ 4095
	clear(file[page : page+4096])
	dir = copyLog(t, original)
	check(t, os.WriteFile(filepath.Join(dir, dbFile), file, 0o600))
	_, err = verify(dir)
	wantError(t, err, "cannot be read: the database is damaged")
}

func TestCheckpointExposesARollback(t *testing.T) {
	dir := newLog(t, 2)
	early, old := checkpoint(dir), copyLog(t, dir)
	addRuns(t, dir, 2, 4)
	late := checkpoint(dir)
	if got := verified(t, dir, early, late); got.Checkpoints != 2 {
		t.Fatalf("%+v", got)
	}

	verified(t, old) // an older copy is consistent with itself
	_, err := verify(old, early, late)
	wantBroken(t, err, 7, "the checkpoint reaches record 12")
	_, err = VerifyExport(strings.NewReader(export(old, Filter{})), trust(dir, late))
	wantBroken(t, err, 7, "the checkpoint reaches record 12")

	addRuns(t, old, 10, 20)
	_, err = verify(old, late)
	wantBroken(t, err, 12, "rewritten")

	edit(t, old, "ATTACH ? AS other; REPLACE INTO records SELECT * FROM other.records WHERE seq = 9", filepath.Join(dir, dbFile))
	_, err = verify(old)
	wantBroken(t, err, 9, "another history")

	_, err = verify(dir, checkpoint(newLog(t, 1)))
	wantBroken(t, err, 0, "not by the trusted key")
	_, err = ParseCheckpoint(strings.Replace(late.String(), " 12 ", " 11 ", 1))
	wantError(t, err, "signature is wrong")
	_, err = ParseCheckpoint("12")
	wantError(t, err, "not a checkpoint")
}

func TestExportVerifies(t *testing.T) {
	dir := newLog(t, 6)
	full, some := export(dir, Filter{}), export(dir, Filter{Tenant: "acme"})
	if strings.ContainsAny(full, "\x1b\u009b") {
		t.Error("an export holds a control character")
	}
	verifyText := func(text string) (Report, error) { return VerifyExport(strings.NewReader(text), trust(dir)) }
	if got := must(verifyText(strings.ReplaceAll(full, "\n", "\r\n"))); got != (Report{Records: 18, First: 1, Last: 18}) {
		t.Errorf("full: %+v", got)
	}
	if got := must(verifyText(some)); got.Records != 9 || got.Filter.Tenant != "acme" {
		t.Errorf("filtered: %+v", got)
	}
	if got := must(verifyText(export(dir, Filter{Tenant: "nobody"}))); got.Records != 0 {
		t.Errorf("empty: %+v", got)
	}

	lines := func(text string, change func([]string) []string) string {
		return strings.Join(change(strings.SplitAfter(text, "\n")), "")
	}
	without := func(text string, from, to int) string {
		return lines(text, func(l []string) []string { return slices.Delete(l, from, to) })
	}
	swapped := func(l []string) []string { l[3], l[4] = l[4], l[3]; return l }
	for name, c := range map[string]struct {
		text   string
		seq    int64
		reason string
	}{
		"edited":            {strings.Replace(full, "output 1", "output 7", 1), 5, "edited"},
		"repeated key":      {strings.Replace(full, `{"seq":3,`, `{"seq":3,"status":"ok",`, 1), 3, "edited"},
		"extra key":         {strings.Replace(full, `{"seq":3,`, `{"seq":3,"note":1,`, 1), 3, "edited"},
		"removed":           {without(full, 4, 5), 4, "removed"},
		"reordered":         {lines(full, swapped), 3, "moved"},
		"repeated":          {lines(full, func(l []string) []string { return slices.Insert(l, 3, l[2]) }), 2, "repeated"},
		"tail removed":      {without(full, 17, 19), 17, "removed"},
		"cut":               {without(full, 11, 20), 11, "removed"},
		"no trailer":        {without(full, 19, 20), 0, "cut short"},
		"no header":         {without(full, 0, 1), 0, "header"},
		"empty":             {"", 0, "header"},
		"appended":          {full + "{}\n", 0, "added"},
		"another key":       {export(newLog(t, 1), Filter{}), 0, "not by the trusted key"},
		"posing as partial": {lines(without(full, 2, 19), func(l []string) []string { l[0] = strings.SplitAfter(some, "\n")[0]; return l }), 18, "removed"},
		"filtered edited":   {strings.Replace(some, `"n":3`, `"n":4`, 1), 10, "edited"},
		"filtered removed":  {without(some, 4, 5), 10, "removed"},
		"filtered hidden":   {strings.Replace(without(some, 4, 5), `"after":10`, `"after":6`, 1), 0, "choice of records"},
		"filtered swapped":  {lines(some, swapped), 6, "moved"},
		"filtered tail":     {without(some, 9, 10), 18, "removed"},
		"filter changed":    {strings.Replace(some, `"filter":{"tenant":"acme"}`, `"filter":{}`, 1), 0, "filter"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := verifyText(c.text)
			wantBroken(t, err, c.seq, c.reason)
		})
	}

	_, err := verifyText(strings.Replace(full, `"version":1`, `"version":2`, 1))
	wantError(t, err, "upgrade sable")
	_, err = VerifyExport(strings.NewReader(some), trust(dir, checkpoint(dir)))
	wantError(t, err, "filtered")

	edit(t, dir, "UPDATE records SET body = 'not JSON' WHERE seq = 8")
	_, err = verifyText(export(dir, Filter{}))
	wantBroken(t, err, 8, "edited")
}

func TestNoByteOfAnExportCanChange(t *testing.T) {
	dir := newLog(t, 4)
	exports, trusted := []string{export(dir, Filter{}), export(dir, Filter{Status: "error"})}, trust(dir)
	rapid.Check(t, func(t *rapid.T) {
		text := []byte(exports[rapid.IntRange(0, 1).Draw(t, "export")])
		text[rapid.IntRange(0, len(text)-2).Draw(t, "offset")] ^= rapid.ByteRange(1, 255).Draw(t, "bits")
		if _, err := VerifyExport(bytes.NewReader(text), trusted); err == nil {
			t.Fatalf("verified:\n%s", text)
		}
	})
}
