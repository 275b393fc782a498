package render

import (
	"strings"
	"testing"

	"github.com/sable/sable/internal/host/auditlog"
)

func record(kind, body, data string) *auditlog.Record {
	return &auditlog.Record{Entry: auditlog.Entry{Kind: kind, Sandbox: "s", Call: "c", Body: []byte(body), Data: []byte(data)}}
}

func printed(t *testing.T, records ...*auditlog.Record) string {
	var out strings.Builder
	p := NewPrinter(&out)
	for _, r := range records {
		if err := p.Print(r); err != nil {
			t.Fatal(err)
		}
	}
	if err := p.Finish(); err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(out.String(), "0001-01-01 00:00:00.000Z  ", "")
}

func TestPiecesJoinAndGapsShow(t *testing.T) {
	got := printed(t,
		record("call", `{"kind":"command","argv":["sh","a b",""],"terminal":true}`, ""),
		record("stream", `{"stream":"stdout","offset":0}`, "a\xe2\x82"),
		record("stream", `{"stream":"stdout","offset":3}`, "\xac\r"),
		record("stream", `{"stream":"stdout","offset":5}`, "\nb\rc"),
		record("stream", `{"stream":"stdout","offset":109}`, "end\xe2"),
	)
	want := `call c: command on a terminal
    argv: sh 'a b' ''
stdout
    | a€
    | b\rc
    (100 bytes were not kept)
    | end\xe2
call c is unfinished: it is still running, or its owner died
`
	if got != want {
		t.Errorf("got\n%s", got)
	}
}

func TestALimitWithNoLineOfItsOwnIsShown(t *testing.T) {
	got := printed(t, record("opened", `{"limits":{"pids":7,"timeout_ns":1,"later_bytes":5}}`, ""))
	if !strings.Contains(got, "pids 7") || !strings.Contains(got, "later_bytes: 5\n") || strings.Contains(got, "timeout_ns") {
		t.Errorf("got\n%s", got)
	}
}

func TestNoFieldCanActOrStartALine(t *testing.T) {
	const text = "\x1b[2J\u202e\nforged"
	var records []*auditlog.Record
	for _, r := range [][2]string{
		{"opened", `{"isolation":{"image":X,"weakened":[{"detail":X}]},"mounts":[{"host":X}],"hide":[X],"env_names":[X],X:X}`},
		{"call", `{"kind":X,"language":X,"argv":[X],"file":X,"dir":X,"interpreter":X,"preview":X}`},
		{"stream", `{"stream":X}`}, {"signal", `{"signal":X}`}, {"content", `{"path":X,"side":"after"}`},
		{"files", `{"files":[{"path":X,"change":X,"link":X},{"not_kept":X}],"error":X}`},
		{"transfer", `{"op":X,"path":X,"error":X}`}, {"network", `{"host":X,"reason":X}`},
		{"result", `{"error":X,"result":{"hint":X,"error":{"name":X,"value":X},"results":[{"data":{X:1,"text/plain":X}}]}}`},
		{"closed", `{"error":X}`}, {text, text},
	} {
		rec := record(r[0], strings.ReplaceAll(r[1], "X", `"\u001b[2J\u202e\nforged"`), text)
		rec.Tenant, rec.Sandbox, rec.Call, rec.Status = text, text, text, text
		records = append(records, rec)
	}
	cells := Cells([]Row{NewRow(auditlog.Call{Start: records[1], End: records[8]})})
	for _, got := range []string{printed(t, records...), strings.Join(cells[0], " ")} {
		if strings.ContainsAny(got, "\x1b\u202e") || strings.Contains(got, "\nforged") || !strings.Contains(got, `\x1b[2J\u202e\nforged`) {
			t.Errorf("got\n%s", got)
		}
	}
}
