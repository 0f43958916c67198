image: ghcr.io/busybox:lab
pause: 0
size: 1
