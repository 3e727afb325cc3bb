package harness

import (
	"io"
	"net/http"
)

// Scrape returns the page of metrics at a port on loopback.
func (e *Env) Scrape(port string) string {
	e.Helper()
	reply, err := http.Get("http://127.0.0.1:" + port + "/metrics")
	e.Must(err)
	defer reply.Body.Close()
	page, err := io.ReadAll(reply.Body)
	e.Must(err)
	return string(page)
}
