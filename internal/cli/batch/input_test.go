package batch

import (
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

// outcomes gives the code of each job, or the report on its line.
func outcomes(input io.Reader) (list []string, err error) {
	err = eachLine(input, func(l line) bool {
		if j, err := parse(l); err != nil {
			list = append(list, j.locate(err).Error())
		} else {
			list = append(list, fmt.Sprintf("%d %s %s", j.line, j.id, j.run.Code))
		}
		return true
	})
	return list, err
}

func TestFilesAsSaved(t *testing.T) {
	long := strings.Repeat("x", 200_000)
	input := bom + `{"id":"é","code":"a"}` + "\r\n\r\n \t\n" + bom + ` {"code":"` + long + `","id": 12345678901234567890123}` + "\n" + `{"id":-1.50,"code":""}`
	got, err := outcomes(iotest.OneByteReader(strings.NewReader(input)))
	if want := []string{`1 "é" a`, "4 12345678901234567890123 " + long, "5 -1.50 "}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %.60q, %v", got, err)
	}
}

func TestABadLineSaysWhyAndSparesTheNext(t *testing.T) {
	for text, cause := range map[string]string{
		`id,code`:                                        "not a JSON object",
		`[{"id":1,"code":""}]`:                           "array",
		`{"id":1,"code":"`:                               "not JSON",
		`{"id":1,"code":""} {"id":2,"code":""}`:          "not JSON",
		"{\"id\":1,\"code\":\"\"}\r{\"id\":2}":           "bare CR",
		"{\"id\":1,\"code\":\"caf\xe9\"}":                "not UTF-8",
		`{"code":""}`:                                    `no "id"`,
		`{"id":null,"code":""}`:                          "string or a number",
		`{"id":[1],"code":""}`:                           "string or a number",
		`{"id":"` + strings.Repeat("x", 2000) + `"}`:     "longer than",
		`{"id":1}`:                                       "id 1: expected required property code",
		`{"id":1,"Code":"x"}`:                            "Code: unexpected",
		`{"id":1,"code":7}`:                              "code: expected string",
		`{"id":1,"code":"","language":"c"}`:              "language",
		`{"id":1,"code":"","limits":{"time":1}}`:         "limits.time",
		`{"id":1,"code":"","options":{"workspace":"."}}`: "cannot have options",
		`{"id":1,"code":"","host_env":{"A":"b"}}`:        "host_env",
	} {
		got, err := outcomes(strings.NewReader(text + "\n" + `{"id":2,"code":"next"}`))
		if err != nil || len(got) != 2 || !strings.HasPrefix(got[0], "line 1: ") || !strings.Contains(got[0], cause) || got[1] != "2 2 next" {
			t.Errorf("%.60s: got %q, %v", text, got, err)
		}
	}
	for start, cause := range map[string]string{"\xff\xfe\x00\x00{\x00\x00\x00": "UTF-32", "\x00{": "UTF-16", "\x1f\x8b\x08": "compressed"} {
		if _, err := outcomes(strings.NewReader(start)); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q: got %v", start, err)
		}
	}
}

type letters struct{}

func (letters) Read(p []byte) (int, error) {
	return copy(p, sample), nil
}

var sample = strings.Repeat("x", 64<<10)

func TestAHugeLineIsNotHeld(t *testing.T) {
	const size = 1 << 30
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	got, err := outcomes(io.MultiReader(io.LimitReader(letters{}, size), strings.NewReader("\n"+`{"id":2,"code":"next"}`)))
	runtime.ReadMemStats(&after)
	if err != nil || len(got) != 2 || !strings.Contains(got[0], "line 1: the line is longer") || got[1] != "2 2 next" {
		t.Errorf("got %.100q, %v", got, err)
	}
	if used := after.TotalAlloc - before.TotalAlloc; used > size/4 {
		t.Errorf("it took %d bytes", used)
	}
}

func TestWhichIDsAreTheSame(t *testing.T) {
	for pair, same := range map[[2]string]bool{
		{`1`, `1.0`}: true, {`1e3`, `1000`}: true, {`"é"`, `"\u00e9"`}: true,
		{`1`, `"1"`}: false, {`"a"`, `"A"`}: false, {`9007199254740992`, `9007199254740993`}: false,
	} {
		a, errA := keyOf([]byte(pair[0]))
		b, errB := keyOf([]byte(pair[1]))
		if errA != nil || errB != nil || (a == b) != same {
			t.Errorf("%s: the same is %v (%v, %v)", pair, a == b, errA, errB)
		}
	}
}
