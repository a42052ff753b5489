{ global: OrtGetApiBase; local: *; };
