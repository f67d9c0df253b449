description: A real Ollama server and client
packages: ["ollama * cpu*"]
