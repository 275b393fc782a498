package engine

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"

	"github.com/sable/sable/internal/inert"
)

// Image is an image that the daemon has.
type Image struct {
	ID     string `json:"Id"`
	Config struct {
		Env     []string
		Volumes map[string]struct{}
	}
}

// Image looks up a checked reference. Its Status is 404 if the daemon lacks it.
func (c *Client) Image(ctx context.Context, ref string) (image Image, err error) {
	err = c.call(ctx, http.MethodGet, "/images/"+ref+"/json", nil, &image)
	return image, err
}

// Login is what the daemon signs in to a registry with.
type Login struct {
	Username      string `json:"username,omitempty"`
	Password      string `json:"password,omitempty"`
	IdentityToken string `json:"identitytoken,omitempty"`
	RegistryToken string `json:"registrytoken,omitempty"`
	Server        string `json:"serveraddress,omitempty"`
}

// Pull has the daemon fetch a tag or digest of a repository. report gets the
// bytes that have arrived, and those known of.
func (c *Client) Pull(ctx context.Context, repository, version string, login Login, report func(done, total int64)) error {
	text, err := json.Marshal(login)
	if err != nil {
		return err
	}
	query := url.Values{"fromImage": {repository}, "tag": {version}}
	response, err := c.send(ctx, http.MethodPost, "/images/create?"+query.Encode(),
		http.Header{"X-Registry-Auth": {base64.URLEncoding.EncodeToString(text)}}, nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	type progress struct{ Current, Total int64 }
	layers := map[string]progress{}
	for decoder := json.NewDecoder(response.Body); ; {
		var line struct {
			ID, Status     string
			ProgressDetail progress
			ErrorDetail    *struct{ Message string }
		}
		switch err := decoder.Decode(&line); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case line.ErrorDetail != nil:
			return errors.New(inert.Line(line.ErrorDetail.Message, 600))
		case line.Status == "Downloading":
			layers[line.ID] = line.ProgressDetail
		case line.Status == "Download complete":
			layers[line.ID] = progress{layers[line.ID].Total, layers[line.ID].Total}
		}
		var sum progress
		for _, layer := range layers {
			sum.Current, sum.Total = sum.Current+layer.Current, sum.Total+layer.Total
		}
		report(sum.Current, sum.Total)
	}
}
