package main

import (
	"encoding/json"
	"fmt"
	"image/png"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sable/sable/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestAgentAnalysesAndCharts(t *testing.T) {
	testenv.PythonModules(t, "pandas", "matplotlib")
	// Each turn is what the conversation must end with, and the arguments that the model then sends.
	script := []struct{ last, arguments string }{
		{"Which region", `{"code": "import pandas`},
		{"not valid JSON", `{"code": "import pandas as pd\ndf = pd.read_csv('/data/input.csv')\ndf.sales"}`},
		{"AttributeError", `{"code": "df.groupby('region').units.sum()"}`},
		{"north    1035", `{"code": "df.pivot(index='month', columns='region', values='units').plot();"}`},
		{"data:image/png;base64,", ""},
	}
	turn := 0
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var request struct {
			Model    string
			Messages []json.RawMessage
			Tools    []struct{ Function struct{ Name string } }
		}
		err := json.NewDecoder(r.Body).Decode(&request)
		if err != nil || r.URL.Path != "/v1/chat/completions" || r.Header.Get("Authorization") != "Bearer key" || request.Model != "scripted" || request.Tools[0].Function.Name != "execute_python" {
			http.Error(w, "not the request that was expected", http.StatusBadRequest)
			return
		}
		step, last := script[turn], string(request.Messages[len(request.Messages)-1])
		if !strings.Contains(last, step.last) || turn > 0 && !strings.Contains(string(request.Messages[2*turn+1]), fmt.Sprintf(`"tool_call_id":"call%d"`, turn)) {
			http.Error(w, fmt.Sprintf("turn %d ends with %s", turn, last), http.StatusBadRequest)
			return
		}
		turn++
		message := object{"role": "assistant", "content": "The north."}
		if step.arguments != "" {
			function := object{"name": "execute_python", "arguments": step.arguments}
			message["content"], message["tool_calls"] = nil, []object{{"id": fmt.Sprint("call", turn), "type": "function", "function": function}}
		}
		_ = json.NewEncoder(w).Encode(object{"choices": []object{{"message": message}}})
	}))
	defer site.Close()

	a := agent{model: endpoint{site.URL + "/v1", "key", "scripted"}, csv: "sales.csv", question: "Which region sold most?", charts: t.TempDir(), vision: true}
	var answer strings.Builder
	if err := a.run(t.Context(), &answer); err != nil || answer.String() != "The north.\n" {
		t.Fatalf("got %q, %v", answer.String(), err)
	}
	charts, _ := filepath.Glob(filepath.Join(a.charts, "*.png"))
	if len(charts) != 1 {
		t.Fatalf("got the charts %q", charts)
	}
	file, err := os.Open(charts[0])
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if _, err := png.Decode(file); err != nil {
		t.Error(err)
	}
}
