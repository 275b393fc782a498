package httpapi

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/server/metrics"
	"github.com/sable/sable/internal/testing/testenv"
)

// The parts of /openapi.json that the manual shows.
type (
	documentedSchema struct {
		Ref         string `json:"$ref"`
		Type        any
		Description string
		Default     any
		Maximum     *float64
		Enum        []any
		Required    []string
		Items       *documentedSchema
		OneOf       []documentedSchema
		AnyOf       []documentedSchema
		Properties  map[string]documentedSchema
	}
	documentedBody struct {
		Content map[string]struct{ Schema documentedSchema }
	}
	documentedRoute struct {
		Summary, Description string
		RequestBody          documentedBody
		Responses            map[string]documentedBody
		Parameters           []struct {
			Name, In, Description string
			Required              bool
			Schema                documentedSchema
		}
	}
	document struct {
		Paths      map[string]map[string]documentedRoute
		Components struct{ Schemas map[string]documentedSchema }
	}
)

func (s documentedSchema) String() string {
	var choices []string
	switch {
	case s.Ref != "":
		return fmt.Sprintf("[%s](#%s)", path.Base(s.Ref), strings.ToLower(path.Base(s.Ref)))
	case s.Items != nil:
		return "list of " + s.Items.String()
	case s.Enum != nil:
		for _, value := range s.Enum {
			choices = append(choices, fmt.Sprintf("`%v`", value))
		}
	case s.Type != nil:
		choices = strings.Fields(strings.Trim(fmt.Sprint(s.Type), "[]"))
	}
	for _, choice := range slices.Concat(s.OneOf, s.AnyOf) {
		choices = append(choices, choice.String())
	}
	text := cmp.Or(strings.Join(choices, " or "), "any")
	if s.Maximum != nil && *s.Maximum < 1<<16 {
		text += fmt.Sprint(", at most ", *s.Maximum)
	}
	if s.Default != nil {
		text += fmt.Sprintf(", by default `%v`", s.Default)
	}
	return text
}

func (b documentedBody) String() string {
	var forms []string
	for _, mediaType := range slices.Sorted(maps.Keys(b.Content)) {
		if mediaType == "application/json" {
			forms = append(forms, b.Content[mediaType].Schema.String())
		} else {
			forms = append(forms, "`"+mediaType+"`")
		}
	}
	return cmp.Or(strings.Join(forms, " or "), "no body")
}

func fieldRow(name string, required bool, schema documentedSchema, meaning string) string {
	return testenv.Row("`"+name+"`"+map[bool]string{false: " (optional)"}[required], schema.String(), meaning)
}

func (r documentedRoute) String() string {
	text := strings.TrimSpace(r.Summary+". "+r.Description) + "\n\n"
	if r.RequestBody.Content != nil {
		text += fmt.Sprintf("- Request: %s\n", r.RequestBody)
	}
	for _, status := range slices.Sorted(maps.Keys(r.Responses)) {
		if status != "default" {
			text += fmt.Sprintf("- %s: %s\n", status, r.Responses[status])
		}
	}
	head := testenv.Head("Parameter", "Type", "Meaning")
	for _, p := range r.Parameters {
		if p.In != "path" {
			text += head + fieldRow(p.Name, p.Required, p.Schema, strings.TrimSpace(map[string]string{"header": "A header. "}[p.In]+p.Description))
			head = ""
		}
	}
	return text
}

// codeTable has the comment beside each code.
func codeTable(t *testing.T) string {
	var rows []string
	for _, match := range regexp.MustCompile(`Code = "(\w+)"(?: +// (.*))?`).FindAllStringSubmatch(string(must(os.ReadFile("../../api/problem.go"))), -1) {
		if match[2] == "" {
			t.Errorf("the code %s needs a comment beside it", match[1])
		}
		rows = append(rows, testenv.Row(strconv.Itoa(api.Code(match[1]).Errorf("").Status), "`"+match[1]+"`", match[2]))
	}
	slices.Sort(rows)
	return testenv.Head("Status", "`code`", "Meaning") + strings.Join(rows, "")
}

func metricTable() string {
	table, parts := testenv.Head("Metric", "Labels", "Meaning"), regexp.MustCompile(`fqName: "(\w+)", help: "(.*?)",.* variableLabels: {(.*?)}`)
	for field, value := range reflect.ValueOf(metrics.New()).Elem().Fields() {
		if field.IsExported() {
			described := make(chan *prometheus.Desc, 1)
			value.Interface().(prometheus.Collector).Describe(described)
			match := parts.FindStringSubmatch((<-described).String())
			table += testenv.Row("`"+match[1]+"`", "`"+strings.ReplaceAll(match[3], ",", "`, `")+"`", match[2])
		}
	}
	return table
}

func TestTheManualShowsEveryRoute(t *testing.T) {
	// The routes alone make the document, so this starts no sandbox and never skips.
	s := &Server{mux: http.NewServeMux()}
	s.api = newAPI(s.mux)
	s.addRoutes()
	var served document
	if err := json.Unmarshal(must(json.Marshal(s.api.OpenAPI())), &served); err != nil {
		t.Fatal(err)
	}
	var page strings.Builder
	page.WriteString("# Routes\n\nThis is `GET /openapi.json` as a page. [The HTTP API](api.md) explains keys, streams and ports, and the routes that are not in that document.\n")
	for _, at := range slices.Sorted(maps.Keys(served.Paths)) {
		for _, method := range slices.Sorted(maps.Keys(served.Paths[at])) {
			fmt.Fprintf(&page, "\n## `%s %s`\n\n%s", strings.ToUpper(method), at, served.Paths[at][method])
		}
	}
	page.WriteString("\n## Bodies\n")
	for _, name := range slices.Sorted(maps.Keys(served.Components.Schemas)) {
		schema := served.Components.Schemas[name]
		page.WriteString("\n### " + name + "\n" + testenv.Head("Field", "Type", "Meaning"))
		for _, field := range slices.Sorted(maps.Keys(schema.Properties)) {
			page.WriteString(fieldRow(field, slices.Contains(schema.Required, field), schema.Properties[field], schema.Properties[field].Description))
		}
	}
	page.WriteString("\n## Error codes\n" + codeTable(t) + "\n## Metrics\n" + metricTable())
	testenv.Generated(t, "../../../docs/reference/routes.md", page.String())
}
