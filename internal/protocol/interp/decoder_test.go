package interp

import (
	"encoding/json"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

func decode(stream string) *Decoder {
	d := &Decoder{}
	_, _ = io.WriteString(d, stream)
	return d
}

func result(main bool, data string) string {
	return fmt.Sprintf(`{"type":"result","main":%v,"data":{%s}}`+"\n", main, data)
}

const anError = `{"type":"error","name":"E","value":"v","traceback":"t"}` + "\n"

func TestDecoderKeepsReports(t *testing.T) {
	d := decode("begin\n" + result(true, `"a":"`+"\xff"+`[\""`) + result(true, `"b":[1]`) + result(false, "") + anError + "done 1\n")
	want := []Result{
		{true, map[string]json.RawMessage{"a": []byte(`"` + "\uFFFD" + `[\""`)}},
		{false, map[string]json.RawMessage{"b": []byte("[1]")}},
	}
	if !reflect.DeepEqual(d.Results, want) || *d.Error != (Error{"E", "v", "t"}) || d.Truncated {
		t.Errorf("%+v", d)
	}
}

func TestDecoderBounds(t *testing.T) {
	long := func(n int) string { return `"a":"` + strings.Repeat("x", n) + `"` }
	for name, c := range map[string]struct {
		stream  string
		results int
	}{
		"line":    {result(false, long(maxLine)), 0},
		"count":   {strings.Repeat(result(false, `"a":1`), maxResults+1), maxResults},
		"bytes":   {strings.Repeat(result(false, long(maxBytes/3)), 3), 2},
		"depth":   {result(false, `"a":`+strings.Repeat("[", maxDepth+1)+strings.Repeat("]", maxDepth+1)), 0},
		"formats": {result(false, strings.Repeat(`"a":1,`, maxFormats)+`"b":1`), 1},
		"half":    {`{"type":"result","data":{"a":"x` + "\n", 0},
		"driver":  {`{"type":"truncated"}` + "\n", 0},
	} {
		t.Run(name, func(t *testing.T) {
			d := decode(c.stream + result(true, `"a":1`) + anError)
			if !d.Truncated || len(d.Results) != c.results+1 || !d.Results[c.results].Main || d.Error.Name != "E" {
				t.Errorf("truncated %v, %d results, error %v", d.Truncated, len(d.Results), d.Error)
			}
		})
	}
}

func FuzzDecoder(f *testing.F) {
	f.Add(result(true, `"a":{"b":["\\"]}`)+anError, uint8(3))
	f.Add(`{"type":"result","data":[1]}`+"\n"+result(false, "\"\xff\":1"), uint8(0))
	f.Fuzz(func(t *testing.T, stream string, size uint8) {
		whole, chunked := decode(stream), &Decoder{}
		for chunk := range slices.Chunk([]byte(stream), int(size)+1) {
			_, _ = chunked.Write(chunk)
		}
		if !reflect.DeepEqual(whole.Results, chunked.Results) || !reflect.DeepEqual(whole.Error, chunked.Error) || whole.Truncated != chunked.Truncated {
			t.Fatal("the result depends on the chunks")
		}
		if out, err := json.Marshal(whole); err != nil || !utf8.Valid(out) || len(whole.Results) > maxResults+1 {
			t.Fatalf("%q, %v", out, err)
		}
	})
}
