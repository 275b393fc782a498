package hosted

import (
	"bytes"
	"mime/multipart"
)

// Form returns a multipart form of fields and then one file, and its content type.
func Form(fields map[string]string, fileField string, content []byte) (body []byte, kind string) {
	buffer := bytes.NewBuffer(make([]byte, 0, len(content)+1024)) // which takes all, so nothing here fails
	form := multipart.NewWriter(buffer)
	for name, value := range fields {
		_ = form.WriteField(name, value)
	}
	file, _ := form.CreateFormFile(fileField, "sable-guest")
	_, _ = file.Write(content)
	_ = form.Close()
	return buffer.Bytes(), form.FormDataContentType()
}
