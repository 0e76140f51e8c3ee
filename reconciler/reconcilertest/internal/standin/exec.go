package standin

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/gorilla/websocket"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/remotecommand"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	"github.com/playloop-io/playloop/reconciler/internal/kubehttp"
)

// Answer is what a command in a container seems to do.
type Answer struct {
	// Command is a regular expression for a part of the command line.
	Command        string
	Stdout, Stderr string
	ExitCode       int
}

// patience bounds the wait for a SPDY client to hang up.
const patience = 5 * time.Second

// execServer speaks both protocols of exec, on loopback. It never runs anything.
type execServer struct {
	answers   []Answer
	patterns  []*regexp.Regexp
	server    *http.Server
	transport *http.Transport
}

func newExecServer(answers []Answer) (*execServer, error) {
	e := &execServer{answers: answers, transport: &http.Transport{DisableKeepAlives: true}}
	for _, answer := range answers {
		pattern, err := regexp.Compile(answer.Command)
		if err != nil {
			return nil, fmt.Errorf("the command %q of an answer for exec is no regular expression: %w", answer.Command, err)
		}
		e.patterns = append(e.patterns, pattern)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	e.server = &http.Server{Addr: listener.Addr().String(), Handler: e, ReadHeaderTimeout: time.Minute}
	go func() { _ = e.server.Serve(listener) }() // until close
	return e, nil
}

func (e *execServer) close() { _ = e.server.Close() }

// Command returns the command line of an exec.
func Command(req *http.Request) string { return strings.Join(req.URL.Query()["command"], " ") }

// Answers reports whether there is an answer for a command line. Any other succeeds and prints nothing.
func (s *StandIn) Answers(command string) bool {
	exec := s.exec.Load()
	if exec == nil {
		return false
	}
	_, found := exec.answerFor(command)
	return found
}

func (e *execServer) answerFor(command string) (Answer, bool) {
	for i, pattern := range e.patterns {
		if pattern.MatchString(command) {
			return e.answers[i], true
		}
	}
	return Answer{}, false
}

// roundTrip asks the API server first, which checks the rights, the Pod and the container before it misses the node.
func (e *execServer) roundTrip(next http.RoundTripper, req *http.Request) (*http.Response, error) {
	resp, err := next.RoundTrip(req)
	if err != nil || resp.StatusCode != http.StatusBadRequest {
		return resp, err
	}
	body, err := kubehttp.Buffer(resp)
	if err != nil || !bytes.Contains(body, []byte("does not have a host assigned")) {
		return resp, err
	}
	local := req.Clone(req.Context())
	local.URL.Scheme, local.URL.Host, local.Body = "http", e.server.Addr, nil
	local.Header.Del("Authorization")
	return e.transport.RoundTrip(local)
}

func (e *execServer) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	answer, _ := e.answerFor(Command(req))
	if websocket.IsWebSocketUpgrade(req) {
		answerOverWebSocket(w, req, answer)
	} else {
		answerOverSPDY(w, req, answer)
	}
}

// ending is what the stream for errors carries.
func (a Answer) ending() string {
	status := metav1.Status{Status: metav1.StatusSuccess}
	if a.ExitCode != 0 {
		status = metav1.Status{
			Status: metav1.StatusFailure, Reason: remotecommand.NonZeroExitCodeReason,
			Message: fmt.Sprintf("command terminated with exit code %d", a.ExitCode),
			Details: &metav1.StatusDetails{Causes: []metav1.StatusCause{
				{Type: remotecommand.ExitCodeCauseType, Message: strconv.Itoa(a.ExitCode)},
			}},
		}
	}
	encoded, _ := json.Marshal(status) // a Status always encodes
	return string(encoded)
}

func asksFor(req *http.Request, stream string) bool {
	asked, _ := strconv.ParseBool(req.URL.Query().Get(stream))
	return asked
}

func answerOverWebSocket(w http.ResponseWriter, req *http.Request, answer Answer) {
	upgrader := websocket.Upgrader{
		Subprotocols: []string{remotecommand.StreamProtocolV5Name, remotecommand.StreamProtocolV4Name},
		CheckOrigin:  func(*http.Request) bool { return true }, // it names the proxy that the client called
	}
	conn, err := upgrader.Upgrade(w, req, nil)
	if err != nil {
		return // Upgrade has answered
	}
	defer conn.Close()
	send := func(channel byte, text string) { // the client may have gone
		_ = conn.WriteMessage(websocket.BinaryMessage, append([]byte{channel}, text...))
	}
	if answer.Stdout != "" && asksFor(req, "stdout") {
		send(remotecommand.StreamStdOut, answer.Stdout)
	}
	if answer.Stderr != "" && asksFor(req, "stderr") {
		send(remotecommand.StreamStdErr, answer.Stderr)
	}
	send(remotecommand.StreamErr, answer.ending())
	_ = conn.WriteMessage(websocket.CloseMessage, websocket.FormatCloseMessage(websocket.CloseNormalClosure, ""))
	// The Python client notices what TLS has buffered only when the connection ends, so do not wait for it to close.
	// But to close with input unread would reset the connection, and the client might lose the answer.
	const silence = 200 * time.Millisecond
	for asksFor(req, "stdin") && err == nil {
		_ = conn.SetReadDeadline(time.Now().Add(silence))
		_, _, err = conn.NextReader()
	}
}

func answerOverSPDY(w http.ResponseWriter, req *http.Request, answer Answer) {
	if _, err := httpstream.Handshake(req, w, []string{remotecommand.StreamProtocolV4Name}); err != nil {
		return // Handshake has answered
	}
	texts := map[string]string{
		corev1.StreamTypeStdout: answer.Stdout, corev1.StreamTypeStderr: answer.Stderr,
		corev1.StreamTypeError: answer.ending(),
	}
	conn := spdy.NewResponseUpgrader().
		UpgradeResponse(w, req, func(stream httpstream.Stream, ready <-chan struct{}) error {
			go func() {
				<-ready
				if text := texts[stream.Headers().Get(corev1.StreamType)]; text != "" {
					_, _ = io.WriteString(stream, text) // the client may have gone
				}
				_ = stream.Close()
				_, _ = io.Copy(io.Discard, stream)
			}()
			return nil
		})
	if conn == nil {
		return
	}
	defer conn.Close()
	select {
	case <-conn.CloseChan():
	case <-time.After(patience):
	}
}
