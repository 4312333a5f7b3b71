package doppel;

import java.io.BufferedOutputStream;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.net.Socket;
import java.nio.ByteBuffer;
import org.apache.kafka.common.message.ApiVersionsRequestData;
import org.apache.kafka.common.message.ApiVersionsResponseData;
import org.apache.kafka.common.protocol.ApiKeys;
import org.apache.kafka.common.protocol.ApiMessage;
import org.apache.kafka.common.protocol.ByteBufferAccessor;
import org.apache.kafka.common.requests.RequestHeader;
import org.apache.kafka.common.requests.RequestUtils;
import org.apache.kafka.common.requests.ResponseHeader;

/** One connection to a broker, whose messages Kafka's own classes encode and decode. */
final class Wire implements AutoCloseable {
  private final Socket socket;
  private final ApiVersionsResponseData versions;
  private int correlationId;

  Wire(String host, int port) throws IOException {
    socket = new Socket(host, port);
    socket.setTcpNoDelay(true);
    socket.setSoTimeout(120_000);
    versions = (ApiVersionsResponseData) exchange(new ApiVersionsRequestData(), (short) 0);
  }

  /** Sends a request at the broker's newest version, or at {@code newest} if that is lower. */
  <T> T call(ApiMessage request, int newest, Class<T> responseType) throws IOException {
    int offered = versions.apiKeys().find(request.apiKey()).maxVersion();
    return responseType.cast(exchange(request, (short) Math.min(newest, offered)));
  }

  private ApiMessage exchange(ApiMessage request, short version) throws IOException {
    ApiKeys api = ApiKeys.forId(request.apiKey());
    var header = new RequestHeader(api, version, "log-reader", ++correlationId);
    ByteBuffer frame =
        RequestUtils.serialize(header.data(), header.headerVersion(), request, version);
    var output = new DataOutputStream(new BufferedOutputStream(socket.getOutputStream()));
    output.writeInt(frame.remaining());
    output.write(frame.array(), frame.arrayOffset() + frame.position(), frame.remaining());
    output.flush();

    var input = new DataInputStream(socket.getInputStream());
    ByteBuffer answer = ByteBuffer.allocate(input.readInt());
    input.readFully(answer.array());
    int answered = ResponseHeader.parse(answer, api.responseHeaderVersion(version)).correlationId();
    ApiMessage response = api.messageType.newResponse();
    response.read(new ByteBufferAccessor(answer), version);
    if (answered != correlationId || answer.hasRemaining()) {
      throw new IllegalStateException("malformed " + api + " response from " + socket);
    }
    return response;
  }

  @Override
  public void close() throws IOException {
    socket.close();
  }
}
