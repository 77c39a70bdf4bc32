apiVersion: v1
kind: Service
metadata:
  {{- include "concertina.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "concertina.selector" . | nindent 4 }}
  ports:
    - name: http
      port: 8085
      targetPort: http
