package server

import (
	"encoding/json"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/danielgtaylor/huma/v2"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/inert"
)

// MaxBody is the most bytes that a JSON body may have.
const MaxBody = maxBody

var runSchema = sync.OnceValues(func() (huma.Registry, *huma.Schema) {
	registry := newAPI(http.NewServeMux()).OpenAPI().Components.Schemas
	return registry, registry.Schema(reflect.TypeFor[api.Run](), true, "")
})

// DecodeRun holds a body that came by other means to the rules of POST /v1/run.
// The field named extra is the caller's own.
func DecodeRun(data []byte, extra string) (*api.Run, error) {
	if err := checkShape(data); err != nil {
		return nil, err
	}
	var fields map[string]any
	if err := json.Unmarshal(data, &fields); err != nil {
		return nil, api.InvalidRequest.Errorf("%v", err)
	}
	delete(fields, extra)
	registry, schema := runSchema()
	var found huma.ValidateResult
	huma.Validate(registry, schema, huma.NewPathBuffer(nil, 0), huma.ModeWriteToServer, fields, &found)
	var faults []string
	for _, cause := range found.Errors {
		detail := cause.(*huma.ErrorDetail) //nolint:errorlint // Validate adds no other kind
		faults = append(faults, strings.TrimPrefix(inert.Line(detail.Location, 100)+": "+inert.Line(detail.Message, 200), ": "))
	}
	if slices.Sort(faults); len(faults) > 0 {
		return nil, api.InvalidRequest.Errorf("%s", strings.Join(faults[:min(len(faults), 5)], "; "))
	}
	var run api.Run
	if err := json.Unmarshal(data, &run); err != nil {
		return nil, api.InvalidRequest.Errorf("%v", err)
	}
	return &run, nil
}
