package httpskin

import (
	"mime"
	"net/http"
)

// BytesType is the media type of a sandbox's file.
const BytesType = "application/octet-stream"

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
