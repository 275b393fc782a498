package api

import (
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/danielgtaylor/huma/v2"

	"github.com/sable/sable/internal/base/termsafe"
)

var configureHuma = sync.OnceFunc(func() {
	huma.ValidateStrictCasing = true
	huma.DefaultArrayNullable = false
})

// NewRegistry returns an empty registry of schemas for this package's types.
func NewRegistry() huma.Registry {
	configureHuma()
	registry := huma.NewMapRegistry("#/components/schemas/", huma.DefaultSchemaNamer)
	registry.RegisterTypeAlias(reflect.TypeFor[Quantity](), reflect.TypeFor[quantitySchema]())
	return registry
}

// quantitySchema gives Quantity its schema.
type quantitySchema string

func (quantitySchema) Schema(huma.Registry) *huma.Schema {
	return &huma.Schema{OneOf: []*huma.Schema{{Type: huma.TypeString, MaxLength: new(40)}, {Type: huma.TypeNumber}}}
}

var runSchema = sync.OnceValues(func() (huma.Registry, *huma.Schema) {
	registry := NewRegistry()
	return registry, registry.Schema(reflect.TypeFor[Run](), true, "")
})

// DecodeRun validates and decodes data as the server does the body of POST /v1/run. It ignores the field named extra.
func DecodeRun(data []byte, extra string) (*Run, error) {
	if err := CheckShape(data); err != nil {
		return nil, err
	}
	var fields map[string]any
	if err := json.Unmarshal(data, &fields); err != nil {
		return nil, err
	}
	delete(fields, extra)
	registry, schema := runSchema()
	var found huma.ValidateResult
	huma.Validate(registry, schema, huma.NewPathBuffer(nil, 0), huma.ModeWriteToServer, fields, &found)
	if len(found.Errors) > 0 {
		return nil, errors.New(ListFaults(found.Errors))
	}
	var run Run
	return &run, json.Unmarshal(data, &run)
}

// ListFaults describes the first few causes of a failed validation, in an order that is the same each time.
func ListFaults(causes []error) string {
	var faults []string
	for _, cause := range causes {
		if detail, ok := errors.AsType[*huma.ErrorDetail](cause); ok { // its own text would repeat the whole value
			faults = append(faults, strings.TrimPrefix(termsafe.Line(detail.Location, 100)+": "+termsafe.Line(detail.Message, 200), ": "))
		} else if cause != nil {
			faults = append(faults, termsafe.Line(cause.Error(), 200))
		}
	}
	slices.Sort(faults)
	return strings.Join(faults[:min(len(faults), 5)], "; ")
}
