package doppel;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.FileInputStream;
import java.io.FileOutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.KeyFactory;
import java.security.KeyStore;
import java.security.cert.Certificate;
import java.security.cert.CertificateFactory;
import java.security.spec.PKCS8EncodedKeySpec;
import java.util.Base64;

/** Turns PEM files into the stores that keytool would make of them. */
final class KeyStores {
  private KeyStores() {}

  static Void write(JsonNode call) throws Exception {
    Certificate certificate;
    try (var input = new FileInputStream(call.get("certificate").asText())) {
      certificate = CertificateFactory.getInstance("X.509").generateCertificate(input);
    }
    KeyStore store = KeyStore.getInstance(call.get("storeType").asText());
    store.load(null, null);
    if (call.hasNonNull("key")) {
      String pem = Files.readString(Path.of(call.get("key").asText()));
      byte[] der = Base64.getMimeDecoder().decode(pem.replaceAll("-----[A-Z ]+-----", ""));
      var factory = KeyFactory.getInstance(certificate.getPublicKey().getAlgorithm());
      store.setKeyEntry(
          "own",
          factory.generatePrivate(new PKCS8EncodedKeySpec(der)),
          call.get("keyPassword").asText().toCharArray(),
          new Certificate[] {certificate});
    } else {
      store.setCertificateEntry("trusted", certificate);
    }
    try (var output = new FileOutputStream(call.get("file").asText())) {
      store.store(output, call.get("password").asText().toCharArray());
    }
    return null;
  }
}
