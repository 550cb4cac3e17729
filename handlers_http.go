package main

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
	"unicode"
)

func (h *handler) setEndpoint(address, token, secret string) (err error) {
	h.url, err = url.Parse(address)
	if err != nil || h.url.Host == "" || h.url.Scheme != "http" && h.url.Scheme != "https" {
		return errHandlerSetup.because("%s is not an http:// or https:// URL", h.URLEnv)
	}
	if strings.ContainsFunc(token, unicode.IsControl) {
		return errHandlerSetup.because("%s holds a control character", h.Auth.TokenEnv)
	}
	h.token = token
	encoded := strings.TrimRight(strings.TrimPrefix(secret, "whsec_"), "=")
	h.signingKey, err = base64.RawStdEncoding.DecodeString(encoded)
	if err != nil || secret != "" && len(h.signingKey) == 0 {
		return errHandlerSetup.because("%s is not whsec_ and base64", h.SigningSecretEnv)
	}
	return nil
}

func (h *handler) post(ctx context.Context, id, idempotencyKey string, body []byte) exchange {
	header := http.Header{}
	header.Set("Accept", "application/json")
	header.Set("Content-Type", "application/json")
	header.Set("User-Agent", productName+"/"+productVersion)
	header.Set("Idempotency-Key", idempotencyKey)
	if h.token != "" {
		header.Set("Authorization", "Bearer "+h.token)
	}
	if len(h.signingKey) > 0 {
		sent := strconv.FormatInt(time.Now().Unix(), 10)
		header.Set("Webhook-Id", id)
		header.Set("Webhook-Timestamp", sent)
		header.Set("Webhook-Signature", webhookSignature(h.signingKey, id, sent, body))
	}
	method := cmp.Or(h.Method, http.MethodPost)
	timeout := timeoutOf(h.TimeoutMS)
	return callEndpoint(ctx, newConnections(), method, h.url, header, body, timeout, maxReplyBytes, io.ReadAll)
}

// webhookSignature follows the Standard Webhooks specification.
func webhookSignature(key []byte, id, timestamp string, body []byte) string {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(id + "." + timestamp + "."))
	mac.Write(body)
	return "v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))
}
