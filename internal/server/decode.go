package server

import (
	"encoding/json"
	"net/http"
	"reflect"
	"sync"

	"github.com/danielgtaylor/huma/v2"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/server/httpskin"
)

var runSchema = sync.OnceValues(func() (huma.Registry, *huma.Schema) {
	registry := newAPI(http.NewServeMux()).OpenAPI().Components.Schemas
	return registry, registry.Schema(reflect.TypeFor[api.Run](), true, "")
})

// DecodeRun holds a body that came by other means to the rules of POST /v1/run.
// The field named extra is the caller's own.
func DecodeRun(data []byte, extra string) (*api.Run, error) {
	if err := httpskin.CheckShape(data); err != nil {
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
	if len(found.Errors) > 0 {
		return nil, api.InvalidRequest.Errorf("%s", listFaults(found.Errors))
	}
	var run api.Run
	if err := json.Unmarshal(data, &run); err != nil {
		return nil, api.InvalidRequest.Errorf("%v", err)
	}
	return &run, nil
}
