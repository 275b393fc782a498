package httpx

import (
	"mime"
	"net/http"
	"strconv"
)

// BytesType is the media type of a sandbox's file.
const BytesType = "application/octet-stream"

// Send writes a whole answer. Its length lets a client finish reading before the handler returns.
func Send(w http.ResponseWriter, status int, mediaType string, body []byte) {
	w.Header().Set("Content-Type", mediaType)
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	_, _ = w.Write(body) // a client that is gone cannot be told so
}

// Download has send write a sandbox's file to w as an attachment, since a browser must
// never render that on this origin. name is what to save it as, or "". If send fails
// once it has written, the caller must cut the connection, or the part would look like the whole.
func Download(w http.ResponseWriter, name string, send func() error) error {
	disposition := "attachment"
	if name != "" {
		disposition = mime.FormatMediaType(disposition, map[string]string{"filename": name})
	}
	w.Header().Set("Content-Type", BytesType)
	w.Header().Set("Content-Disposition", disposition)
	err := send()
	if err != nil {
		w.Header().Del("Content-Disposition") // the refusal is no attachment
	}
	return err
}
